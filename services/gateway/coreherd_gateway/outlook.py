"""Why a job waits. It runs the allocator's own pass over the job's pools, and starts nothing."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec import structs

from coreherd_allocator.explain import explain
from coreherd_allocator.placement import fit_in_service, place
from coreherd_allocator.policy import Recollection, Round, Verdict
from coreherd_allocator.reservation import Reservation, ends_by
from coreherd_allocator.room import Demand
from coreherd_gateway import planning
from coreherd_gateway.fixes import tried_fixes
from coreherd_shared.cluster import Cluster
from coreherd_shared.codec import digest, pack
from coreherd_shared.hostnames import fold_hosts
from coreherd_shared.jobs import Claim, Match, Request
from coreherd_shared.lines import Head, Line, Shape, Waiting
from coreherd_shared.units import format_duration, format_moment
from coreherd_shared.views import Plan

_NEWEST = 2**53
# Leaves a moment to act on a suggested --time.
_SPARE_PART = 0.95


class Prospect(NamedTuple):
    busy: list[str]  # the main reason first
    never: list[str]
    claim: Claim | None = None
    expected_start: float | None = None
    holder: int | None = None  # the job of this shape that has a reservation
    reserved: Sequence[str] = ()  # in words, for that job


class Outlook:
    """Made for one call, so that a listing looks at each pool and shape once."""

    def __init__(
        self, cluster: Callable[[], Cluster], waiting: Callable[[str], Waiting], fixes: bool
    ) -> None:
        self._read_cluster = cluster
        self._read_waiting = waiting
        self._fixes = fixes
        self._rounds: dict[str, tuple[Round, dict[str, Verdict]]] = {}
        self._prospects: dict[str, Prospect] = {}

    @cached_property
    def _cluster(self) -> Cluster:
        return self._read_cluster()

    def plan(self, request: Request) -> Plan:
        """As if it had just been submitted."""
        cluster = self._cluster
        queues = [match.queue for match in planning.accepting(request, cluster).matches]
        found = self.of(request, digest(pack(request)))
        answer = Plan(fits=False, would_wait=False, queues=queues, reasons=[])
        if found.claim:
            return planning.drawn(answer, found.claim.placement, cluster)
        return structs.replace(
            answer, would_wait=bool(found.busy), reasons=found.busy + found.never
        )

    def of(self, request: Request, shape: str) -> Prospect:
        if shape not in self._prospects:
            self._prospects[shape] = self._work_out(request, shape)
        return self._prospects[shape]

    def _work_out(self, request: Request, shape_id: str) -> Prospect:
        cluster = self._cluster
        matches = planning.feasible_matches(request, cluster)
        shape = Shape(shape_id, 0, request, tuple(matches))
        prospect = Prospect([], [])
        for match in matches:
            round, verdict = self._verdict(shape, cluster.config.pool_of_queue[match.queue])
            view = round.view(verdict, match, cluster)
            if claim := place(Demand(request, cluster.config), [match], view):
                return Prospect([], [], claim)
            prospect.busy.extend(self._blockers(verdict, match, round, view))
            reservation = round.reservation(cluster)
            if reservation and round.holder and round.holder.shape == shape_id:
                start = reservation.start if reservation.start < math.inf else None
                reserved = (
                    f"room on {_hosts(reservation)} is reserved for it, {_when(reservation.start)}"
                )
                prospect = prospect._replace(
                    expected_start=min(
                        filter(None, [start, prospect.expected_start]), default=None
                    ),
                    holder=reservation.job,
                    reserved=list(dict.fromkeys([*prospect.reserved, reserved])),
                )
        return prospect._replace(never=planning.refusals(request, cluster, self._fixes))

    def impossibility(self, request: Request) -> list[str]:
        """Empty if it could run somewhere, were the cluster idle."""
        if planning.feasible_matches(request, self._cluster):
            return []
        reasons = planning.refusals(request, self._cluster, self._fixes)
        return ["it cannot run on the cluster as now configured", *reasons]

    def _verdict(self, shape: Shape, pool: str) -> tuple[Round, Verdict]:
        if pool not in self._rounds or shape.id not in self._rounds[pool][1]:
            waiting, config = self._read_waiting(pool), self._cluster.config
            # Those that were matched under an earlier configuration may name queues since removed.
            lines = [
                line
                for line in waiting.lines
                if all(match.queue in config.queues for match in line.shape.matches)
            ]
            if all(line.shape.id != shape.id for line in lines):
                lines.append(Line(shape, Head(_NEWEST)))
            round = Round(structs.replace(waiting, lines=lines), self._cluster, Recollection())
            verdicts = {}
            while round.has_more:
                verdict = round.next_verdict(self._cluster)
                verdicts[verdict.line.shape.id] = verdict
            self._rounds[pool] = round, verdicts
        round, verdicts = self._rounds[pool]
        return round, verdicts[shape.id]

    def _blockers(self, verdict: Verdict, match: Match, round: Round, view: Cluster) -> list[str]:
        cluster, request = self._cluster, verdict.line.shape.request
        demand = Demand(request, cluster.config)
        has_room = bool(fit_in_service(demand, match, cluster))
        summary, *details = [
            *([] if has_room else explain(demand, match, cluster, idle=False)),
            *(
                f"queue {match.queue}: {text}"
                for text in self._ahead(verdict, match, round, has_room)
            ),
        ]
        if self._fixes:
            shorter = self._shorter_times(verdict, match, round)
            summary += planning.would_fit([*shorter, *tried_fixes(request, match, view)])
        return [summary, *details]

    def _ahead(self, verdict: Verdict, match: Match, round: Round, has_room: bool) -> Iterator[str]:
        """What other waiting jobs have first call on."""
        cluster, shape = self._cluster, verdict.line.shape
        limit = cluster.config.queues[match.queue].time_limit(shape.request.time)
        length = f"may run for {format_duration(limit)}" if limit else "has no --time"
        withheld = list(round.withheld(verdict, match, cluster))
        for kept in withheld:
            name = kept.charge[0].removeprefix("complex.")
            name = f"max_{name.replace('@', ' of ')}" if "@" in name else name
            yield f"job {kept.job} is ahead of it in waiting for {name}"
        reservation = round.reservation(cluster)
        if not reservation or not round.holder or round.holder.shape == shape.id:
            return
        job, start = reservation.job, reservation.start
        if ends_by(start, cluster.now, limit):
            return
        if has_room and not withheld:
            why = f"{_when(start)}, and this job {length}" if start < math.inf else _when(start)
            yield f"the free room on {_hosts(reservation)} is reserved for job {job}, {why}"
        elif not has_room:
            yield f"job {job} goes first; room on {_hosts(reservation)} is reserved {_when(start)}"

    def _shorter_times(self, verdict: Verdict, match: Match, round: Round) -> Iterator[str]:
        cluster, shape = self._cluster, verdict.line.shape
        queue, reservation = cluster.config.queues[match.queue], round.reservation(cluster)
        limit = queue.time_limit(shape.request.time) or math.inf
        moments = {
            host.ledger.window.start for host in cluster.hosts_of(queue) if host.ledger.window
        }
        moments.update(
            round.kept_until(each, cluster) for each in round.withheld(verdict, match, cluster)
        )
        moments.add(reservation.start if reservation else math.inf)
        for moment in sorted(moments - {math.inf}, reverse=True):
            if 0 < (seconds := _round_down((moment - cluster.now) * _SPARE_PART)) < limit:
                request = structs.replace(shape.request, time=seconds)
                line = Line(structs.replace(shape, request=request), verdict.line.head)
                view = round.view(structs.replace(verdict, line=line), match, cluster)
                if fit_in_service(Demand(request, cluster.config), match, view):
                    yield f"--time {format_duration(seconds)}"
                    return


def _hosts(reservation: Reservation) -> str:
    return fold_hosts(reservation.cores)


def _when(start: float) -> str:
    known = start < math.inf
    return f"from {format_moment(start)}" if known else "for when a job with no time limit ends"


def _round_down(seconds: float) -> int:
    return int(seconds // 60 * 60 if seconds > 600 else seconds)
