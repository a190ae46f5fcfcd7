"""When and where a blocked job will have room, and what others must leave alone until then."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct, structs

from coreherd_allocator.placement import fit_in_service, place
from coreherd_allocator.room import Demand
from coreherd_allocator.spread import layout_of
from coreherd_shared.cluster import Cluster, Host
from coreherd_shared.gpus import WHOLE, card_resource
from coreherd_shared.jobs import Charge, Claim, Match, Request, Tenure

# Allocations with no time limit are taken to end last, the oldest first.
Order = tuple[float, float, str]
Parts = list[tuple[str, Tenure]]  # one allocation's, each with its host
# The search costs time for each allocation, so on a large cluster its result stands for longer.
_REVIEW_SECONDS_PER_ALLOCATION = 0.0002


class Reservation(Struct, frozen=True):
    job: int
    start: float  # infinite if it waits for a job with no time limit
    claim: Claim
    horizon: Order  # of the last allocation that must end
    cluster_extra: Mapping[str, int]  # what it needs beyond what those give back
    review_at: float

    def spares(self, now: float, seconds: int | None) -> bool:
        """Whether a job of that length would be gone in time."""
        return seconds is not None and now + seconds <= self.start < math.inf


def smallest(request: Request, match: Match) -> Request:
    least = max(request.min_tasks, layout_of(request, match.rule).least)
    return structs.replace(request, max_tasks=min(least, request.max_tasks))


def reserve(
    job: int, request: Request, matches: Iterable[Match], cluster: Cluster
) -> Reservation | None:
    """In the queue where it comes soonest."""
    found = (_reserve_in(job, smallest(request, match), match, cluster) for match in matches)
    return min(filter(None, found), key=lambda each: each.horizon, default=None)


def _order(tenure: Tenure) -> Order:
    return tenure.ends, tenure.began, tenure.allocation


def _reserve_in(job: int, request: Request, match: Match, cluster: Cluster) -> Reservation | None:
    demand = Demand(request, cluster.config)
    by_allocation: dict[str, Parts] = defaultdict(list)
    for host in cluster.hosts_of(cluster.config.queues[match.queue]):
        if host.state == "up" and demand.allows(host.name):
            for tenure in host.ledger.tenures:
                by_allocation[tenure.allocation].append((host.name, tenure))
    ending = sorted(by_allocation.values(), key=lambda parts: _order(parts[0][1]))

    def fits_after(count: int) -> bool:
        return bool(fit_in_service(demand, match, _after(ending[:count], cluster)))

    too_few, enough = 0, 1
    while enough < len(ending) and not fits_after(enough):
        too_few, enough = enough, 2 * enough
    counts = range(too_few + 1, min(enough, len(ending)) + 1)
    if (at := bisect_left(counts, True, key=fits_after)) == len(counts):
        return None
    ended = ending[: counts[at]]
    claim = place(demand, [match], _after(ended, cluster))
    assert claim
    last = ended[-1][0][1]
    given_back = _sum(tenure.cluster_charges for parts in ended for _, tenure in parts)
    return Reservation(
        job=job,
        start=max(cluster.now, last.ends),
        claim=claim,
        horizon=_order(last),
        cluster_extra=_sum([claim.cluster_charges]) - given_back,
        review_at=cluster.now + len(ending) * _REVIEW_SECONDS_PER_ALLOCATION,
    )


def _sum(charges: Iterable[Iterable[Charge]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for some in charges:
        for resource, amount, _ in some:
            total[resource] += amount
    return total


def _after(ended: Sequence[Parts], cluster: Cluster) -> Cluster:
    by_host = defaultdict(list)
    for parts in ended:
        for name, tenure in parts:
            by_host[name].append(tenure)
    given_back = _sum(tenure.cluster_charges for parts in ended for _, tenure in parts)
    return cluster.having(
        [_without(cluster.hosts[name], tenures) for name, tenures in by_host.items()],
        now=max(cluster.now, ended[-1][0][1].ends),
        used=Counter(cluster.used) - given_back,
    )


def _without(host: Host, tenures: Sequence[Tenure]) -> Host:
    cpus = host.ledger.held_cpus.difference(*(tenure.cores for tenure in tenures))
    return host.holding(cpus, Counter(host.ledger.used) - _sum(each.charges for each in tenures))


def shadow(reservation: Reservation, cluster: Cluster) -> Cluster:
    """What is left for a job that would still run when the reservation starts."""
    claim, hosts = reservation.claim, []
    for share, hold in zip(claim.placement.shares, claim.holds, strict=True):
        host = cluster.hosts[share.host]
        ending = (each for each in host.ledger.tenures if _order(each) <= reservation.horizon)
        extra = _sum([hold.charges]) - _sum(each.charges for each in ending)
        # Whoever joined a card could keep it from passing to another user.
        extra.update({card_resource(card.uuid, "share"): WHOLE for card in share.cards})
        used = Counter(host.ledger.used) + extra
        hosts.append(host.holding(host.ledger.held_cpus.union(hold.cores), used))
    return cluster.having(hosts, used=Counter(cluster.used) + Counter(reservation.cluster_extra))
