"""Which queues accept a request, and why the others do not."""

from msgspec import Struct

from coreherd_shared import tags
from coreherd_shared.config.model import Config, Queue
from coreherd_shared.jobs import Match, Request
from coreherd_shared.rules import Rule
from coreherd_shared.wording import suggest


class Verdicts(Struct, frozen=True):
    matches: list[Match]  # in the order that they are tried
    refusals: list[str]


def match_queues(request: Request, config: Config) -> Verdicts:
    if request.queue and request.queue not in config.queues:
        return Verdicts(
            [], [f"no queue {request.queue!r}; {suggest(request.queue, config.queues)}"]
        )
    if request.pe and request.pe not in config.pes:
        return Verdicts([], [f"no PE {request.pe!r}; {suggest(request.pe, config.pes)}"])
    verdicts = Verdicts([], [])
    for queue in config.queues.values():
        if request.queue not in (None, queue.name):
            continue
        objections = [*_tag_objections(request, queue), *_pe_objections(request, queue, config)]
        if queue.explicit and not request.queue:
            objections.append(f"takes only jobs that name it; add --queue {queue.name}")
        verdicts.refusals.extend(f"queue {queue.name}: {objection}" for objection in objections)
        if not objections:
            verdicts.matches.append(Match(queue.name, _rule(request, queue, config)))
    return verdicts


def carried_tags(request: Request) -> tuple[str, ...]:
    parallel = request.max_tasks > 1 or request.threads > 1
    return (*request.tags, tags.MULTI_PROCESSOR) if parallel else request.tags


def _tag_objections(request: Request, queue: Queue) -> list[str]:
    carried = carried_tags(request)
    offered = (*queue.tags, tags.MULTI_PROCESSOR)
    objections = [
        f"does not offer the tag {tag}; {suggest(tag, queue.tags) if queue.tags else 'it has none'}"
        for tag in tags.missing(carried, offered)
    ]
    for tag in tags.missing(queue.required_tags, carried):
        implied = not tags.missing([tag], [tags.MULTI_PROCESSOR])
        fix = "ask for more than one task or thread" if implied else f"add --tag {tag}"
        objections.append(f"requires the tag {tag}; {fix}")
    return objections


def _rule(request: Request, queue: Queue, config: Config) -> Rule:
    if request.rule and not request.pe:
        return request.rule
    # As in Grid Engine, a job of one task needs no PE.
    pe = request.pe or (queue.default_pe if request.max_tasks > 1 else None)
    return config.pes[pe] if pe else Rule()


def _pe_objections(request: Request, queue: Queue, config: Config) -> list[str]:
    if queue.pes is None:
        return []
    if request.pe:
        allowed = request.pe in queue.pes
    elif request.rule:
        allowed = any(config.pes[pe] == request.rule for pe in queue.pes)
    else:
        allowed = request.max_tasks == 1 or queue.default_pe is not None
    if allowed:
        return []
    if not queue.pes:
        return ["allows no PE, so it takes only jobs of one task"]
    listed = " or ".join(f"--pe {pe} ({config.pes[pe]})" for pe in queue.pes)
    return [f"takes parallel jobs only with {listed}"]
