"""Where a request would go, or why not: the matcher's and the allocator's own answers."""

from msgspec import structs

from coreherd_allocator.explain import explain
from coreherd_allocator.placement import fit, place
from coreherd_allocator.room import Demand
from coreherd_allocator.spread import contradiction
from coreherd_broker_matcher.matching import Verdicts, match_queues
from coreherd_gateway.cluster_views import host_info, task_infos
from coreherd_gateway.fixes import tried_fixes
from coreherd_shared.cluster import Cluster
from coreherd_shared.errors import InvalidRequestError
from coreherd_shared.hostnames import expand_hosts
from coreherd_shared.jobs import Request, Share
from coreherd_shared.views import HostInfo, Plan
from coreherd_shared.wording import suggest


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
    verdicts = match_queues(request, cluster.config, cluster.queues_that_may_have_cards)
    for match in verdicts.matches:
        # Until a host joins, nothing is known of what would fit.
        too_early_to_say = not cluster.hosts and not contradiction(request, match.rule)
        if too_early_to_say or fit(demand, match, cluster.idle):
            return []
    return _reasons(demand, verdicts, cluster.idle, idle=True)


def plan(request: Request, cluster: Cluster) -> Plan:
    verdicts = match_queues(request, cluster.config, cluster.queues_that_may_have_cards)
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
            hosts=[_host_with(share, cluster) for share in placement.shares],
        )
    reasons = _reasons(demand, verdicts, cluster, idle=False)
    return structs.replace(answer, would_wait=True, reasons=reasons)


def _host_with(share: Share, cluster: Cluster) -> HostInfo:
    """The job may hold cores that are in no task's mask, so they are marked."""
    host = host_info(cluster.hosts[share.host], cluster)
    ours = {core.id for core in share.cores}
    cores = [
        structs.replace(core, state="planned") if core.cpus[0] in ours else core
        for core in host.cores
    ]
    return structs.replace(host, cores=cores)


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
            fixes = tried_fixes(demand.request, match, cluster, idle)
            summary += "".join(f"; {fix} would fit" for fix in fixes)
        reasons += [summary, *details]
    return reasons + verdicts.refusals
