"""Where a request would go, or why not: the matcher's and the allocator's own answers."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec import structs

from coreherd_allocator.explain import explain
from coreherd_allocator.placement import fit, place
from coreherd_allocator.room import Demand
from coreherd_allocator.spread import contradiction, layout_of
from coreherd_broker_matcher.matching import Verdicts, match_queues
from coreherd_gateway.cluster_views import host_info, task_infos
from coreherd_shared.cluster import Cluster
from coreherd_shared.errors import InvalidRequestError
from coreherd_shared.hostnames import expand_hosts
from coreherd_shared.jobs import Match, Request
from coreherd_shared.rules import Rule
from coreherd_shared.units import LARGEST_AMOUNT, format_size
from coreherd_shared.views import Plan
from coreherd_shared.wording import suggest

_MEBIBYTE = 2**20


def check_names(request: Request, cluster: Cluster) -> None:
    """A misspelt name is a mistake in the request, not a lack of room."""
    config = cluster.config
    mistakes = [
        f"unknown {kind} {name!r}; {suggest(name, known)}"
        for kind, name, known in [
            ("queue", request.queue, config.queues),
            ("PE", request.pe, config.pes),
        ]
        if name and name not in known
    ]
    patterns = [each for each in request.hosts + request.exclude if not each.startswith("@")]
    unknown = [
        host for each in patterns for host in expand_hosts(each) if host not in cluster.hosts
    ]
    if unknown:
        mistakes.append(f"unknown host {unknown[0]!r}; {suggest(unknown[0], cluster.hosts)}")
    try:
        Demand(request, config)
    except ValueError as error:
        mistakes.append(str(error))
    if mistakes:
        raise InvalidRequestError("\n".join(mistakes))


def refusals(request: Request, cluster: Cluster) -> list[str]:
    """Why the request could not run even on the idle cluster; empty if it could."""
    try:
        demand = Demand(request, cluster.config)
    except ValueError as error:
        return [str(error)]
    verdicts = match_queues(request, cluster.config)
    for match in verdicts.matches:
        # Until a host joins, nothing is known of what would fit.
        too_early_to_say = not cluster.hosts and not contradiction(request, match.rule)
        if too_early_to_say or fit(demand, match, cluster.idle):
            return []
    return _reasons(demand, verdicts, cluster.idle, idle=True)


def plan(request: Request, cluster: Cluster) -> Plan:
    verdicts = match_queues(request, cluster.config)
    queues = [match.queue for match in verdicts.matches]
    answer = Plan(fits=False, would_wait=False, queues=queues, reasons=refusals(request, cluster))
    if answer.reasons:
        return answer
    demand = Demand(request, cluster.config)
    if claim := place(demand, verdicts.matches, cluster):
        placement = claim.placement
        return structs.replace(
            answer,
            fits=True,
            queue=placement.match.queue,
            allocation_rule=str(placement.match.rule),
            tasks=task_infos(placement),
            hosts=[host_info(cluster.hosts[share.host], cluster) for share in placement.shares],
        )
    reasons = _reasons(demand, verdicts, cluster, idle=False)
    return structs.replace(answer, would_wait=True, reasons=reasons)


def waiting_reasons(request: Request, cluster: Cluster) -> list[str]:
    answer = plan(request, cluster)
    if answer.fits:
        return [f"queue {answer.queue} has room for it; it is next for an allocator"]
    if answer.would_wait:
        return answer.reasons
    return ["it cannot run on the cluster as now configured", *answer.reasons]


def _reasons(demand: Demand, verdicts: Verdicts, cluster: Cluster, idle: bool) -> list[str]:
    reasons = []
    for match in verdicts.matches:
        summary, *details = explain(demand, match, cluster, idle)
        if not contradiction(demand.request, match.rule):
            fixes = _fixes(demand.request, match, cluster, idle)
            summary += "".join(f"; {fix} would fit" for fix in fixes)
        reasons += [summary, *details]
    return reasons + verdicts.refusals


class _Fix(NamedTuple):
    flags: str
    request: Request


class _Dial(NamedTuple):
    """One option that could be turned down, and its lower values, rising."""

    values: Sequence[int]
    turn: Callable[[int], _Fix]


def _fixes(request: Request, match: Match, cluster: Cluster, idle: bool) -> list[str]:
    """Smaller requests for the same queue. Each has been tried, so it does fit."""

    def fits(fix: _Fix) -> bool:
        matches = match_queues(structs.replace(fix.request, queue=match.queue), cluster.config)
        demand = Demand(fix.request, cluster.config)
        return any(fit(demand, each, cluster) for each in matches.matches)

    def best(dial: _Dial) -> _Fix | None:
        # The lowest value may be too low for a queue that requires MultiProcessor.
        start = next((at for at, v in enumerate(dial.values[:2]) if fits(dial.turn(v))), None)
        if start is None:
            return None
        end = bisect_left(dial.values, True, start + 1, key=lambda v: not fits(dial.turn(v)))
        return dial.turn(dial.values[end - 1])

    def fewer_tasks(like: Request) -> _Fix | None:
        ranged = structs.replace(like, min_tasks=1, max_tasks=request.min_tasks - 1)
        portions = fit(Demand(ranged, cluster.config), match, cluster)
        tasks = sum(portion.tasks for portion in portions or ())
        fix = _Fix(f"-n {tasks}", _with_tasks(like, tasks))
        return fix if tasks and fits(fix) else None

    dials = [*_task_size_dials(request), *_host_dials(request, match.rule)] if idle else []
    fixes = [fix.flags for fix in (fewer_tasks(request), *map(best, dials)) if fix]
    fewest = layout_of(structs.replace(request, min_tasks=1), match.rule).least
    if idle and not fixes and fewest < request.min_tasks:  # too many tasks, and too large ones
        for dial in _task_size_dials(_with_tasks(request, fewest)):
            if (smaller := best(dial)) and (fewer := fewer_tasks(smaller.request)):
                fixes.append(f"{fewer.flags} {smaller.flags}")
    return fixes


def _with_tasks(request: Request, tasks: int) -> Request:
    return structs.replace(request, min_tasks=tasks, max_tasks=tasks)


def _task_size_dials(request: Request) -> Iterator[_Dial]:
    def dial(option: str, values: Sequence[int], spell: Callable[[int], str] = str) -> _Dial:
        flag = "--" + option.replace("_", "-")
        return _Dial(
            values, lambda v: _Fix(f"{flag} {spell(v)}", structs.replace(request, **{option: v}))
        )

    yield dial("threads", range(1, request.threads))
    narrower = [smt for smt in (1, 2, 4) if smt < (request.smt or 1)]
    yield dial("smt", narrower, lambda smt: "off" if smt == 1 else str(smt))
    # A job that names no memory may be too large by `memory_per_core`.
    size = request.memory_per_node or request.memory or LARGEST_AMOUNT
    option = "memory_per_node" if request.memory_per_node else "memory"
    yield dial(option, range(_MEBIBYTE, size, _MEBIBYTE), format_size)


def _host_dials(request: Request, rule: Rule) -> Iterator[_Dial]:
    """-n is spelled out, since it may have followed from the option that changes."""
    nodes, each = request.nodes, request.tasks_per_node

    def fewer_hosts(hosts: int) -> _Fix:
        tasks = max(request.min_tasks * hosts // (nodes or 1) // rule.step, hosts) * rule.step
        tasks = hosts * each if each else tasks
        changed = structs.replace(_with_tasks(request, tasks), nodes=hosts)
        return _Fix(f"--nodes {hosts} -n {tasks}", changed)

    def fewer_on_each(count: int) -> _Fix:
        tasks = nodes * count if nodes else request.min_tasks
        changed = structs.replace(_with_tasks(request, tasks), tasks_per_node=count)
        return _Fix(f"--tasks-per-node {count} -n {tasks}", changed)

    yield _Dial(range(1, nodes or 1), fewer_hosts)
    yield _Dial(range(rule.step, each or 0, rule.step), fewer_on_each)
