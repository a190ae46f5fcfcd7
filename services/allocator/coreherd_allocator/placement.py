"""Puts the stages in order: queue, hosts with room, allocation rule, cores."""

from collections.abc import Iterable, Iterator

from msgspec import structs

from coreherd_allocator.room import Demand, charges, room
from coreherd_allocator.smt import smt_in_force
from coreherd_allocator.spread import Layout, Portion, contradiction, layout_of, spread
from coreherd_shared.binding import seat_tasks
from coreherd_shared.cluster import Cluster, Host, consumable
from coreherd_shared.config.complexes import Complex
from coreherd_shared.config.model import Queue
from coreherd_shared.idsets import bits
from coreherd_shared.jobs import Charge, Claim, Hold, Match, Placement, Share
from coreherd_shared.rules import MOST_TASKS


def place(demand: Demand, matches: Iterable[Match], cluster: Cluster) -> Claim | None:
    """In the first queue that has room. Every host in service must have a topology."""
    for match in matches:
        if portions := fit(demand, match, cluster):
            return _claim(demand, match, cluster, portions)
    return None


def fit(demand: Demand, match: Match, cluster: Cluster) -> list[Portion] | None:
    if contradiction(demand.request, match.rule):
        return None
    return fit_layout(
        demand, cluster.config.queues[match.queue], cluster, layout_of(demand.request, match.rule)
    )


def fit_layout(
    demand: Demand, queue: Queue, cluster: Cluster, layout: Layout
) -> list[Portion] | None:
    allowed = min((tasks for _, _, tasks in cluster_limits(demand, cluster)), default=MOST_TASKS)
    most = min(layout.most, allowed - allowed % layout.rule.step)
    if most < layout.least:
        return None
    layout = structs.replace(layout, most=most)
    if any(known.consumable == "job" for known, _ in demand.complexes):
        return _fit_with_first_host(demand, queue, cluster, layout)
    return spread(offers(demand, queue, cluster), layout)


def cluster_limits(demand: Demand, cluster: Cluster) -> Iterator[tuple[Complex, int, int]]:
    """Each cluster-wide consumable asked for, what is left of it, and the tasks that allows."""
    for known, asked in demand.complexes:
        if known.total is not None and asked:
            left = max(0, known.total - cluster.used.get(consumable(known.name), 0))
            times = left // int(asked)
            yield known, left, times if known.consumable == "slot" else min(times, 1) * MOST_TASKS


def offers(demand: Demand, queue: Queue, cluster: Cluster) -> Iterator[Portion]:
    hosts: Iterable[Host] = cluster.hosts_of(queue)
    if cluster.config.host_order == "least_loaded":
        hosts = sorted(hosts, key=_load)
    return (Portion(host.name, room(demand, host, queue)) for host in hosts)


def _load(host: Host) -> float:
    return 1 - host.free.bit_count() / host.usable.bit_count() if host.usable else 1


def _fit_with_first_host(
    demand: Demand, queue: Queue, cluster: Cluster, layout: Layout
) -> list[Portion] | None:
    """A consumable charged once a job comes from the first host, which must therefore have it."""

    def can_lead(host: str) -> bool:
        return room(demand, cluster.hosts[host], queue, first=True) >= layout.rule.step

    def led(portions: list[Portion] | None) -> list[Portion] | None:
        ordered = sorted(portions or (), key=lambda portion: not can_lead(portion.host))
        return ordered if ordered and can_lead(ordered[0].host) else None

    if portions := led(spread(offers(demand, queue, cluster), layout)):
        return portions
    roomiest = sorted(offers(demand, queue, cluster), key=lambda offer: -offer.tasks)
    leader = next((offer for offer in roomiest if can_lead(offer.host)), None)
    if leader is None:
        return None
    roomiest.remove(leader)
    if (each := layout.per_node) and leader.tasks < each:
        # Only one host may get fewer than the others, so it has to be this one.
        roomiest = [offer for offer in roomiest if offer.tasks >= each]
        full = (layout.most - 1) // each * each
        layout = structs.replace(layout, most=min(layout.most, full + leader.tasks))
    return led(spread([leader, *roomiest][: layout.nodes], layout))


def _claim(demand: Demand, match: Match, cluster: Cluster, portions: list[Portion]) -> Claim:
    queue = cluster.config.queues[match.queue]
    size = sum(tasks for _, tasks in portions)
    shares: list[Share] = []
    holds = []
    rank = 0
    for name, tasks in portions:
        host = cluster.hosts[name]
        assert host.topology
        smt = smt_in_force(demand.request, queue, host)
        binding = seat_tasks(host.topology, host.free, tasks, demand.request, smt)
        cores = tuple(host.topology.cores[index] for index in bits(binding.cores))
        taken = tuple(charges(demand, host, queue, not shares, tasks))
        holds.append(Hold(host.ledger.hello, tuple(core.id for core in cores), taken))
        request = demand.request
        limit = request.memory * tasks if request.memory else request.memory_per_node
        shares.append(Share(name, rank, size, binding.cpus, cores, smt, limit))
        rank += tasks
    pooled: tuple[Charge, ...] = tuple(
        (
            consumable(known.name),
            int(asked) * (size if known.consumable == "slot" else 1),
            known.total,
        )
        for known, asked in demand.complexes
        if known.total is not None and asked
    )
    return Claim(Placement(match, tuple(shares)), tuple(holds), pooled)
