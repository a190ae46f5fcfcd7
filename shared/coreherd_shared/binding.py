"""Which cores, and which of their hardware threads, each task on a host gets.

A *seat* is the cores of one task, or one core that several small tasks share under SMT.
"""

import itertools
from collections import defaultdict

from msgspec import Struct

from coreherd_shared.idsets import bits
from coreherd_shared.jobs import Distribution, Request
from coreherd_shared.topology import Topology


class Seating(Struct, frozen=True):
    """How tasks of `threads` threads sit on cores of which `smt` threads are used."""

    threads: int
    smt: int

    @property
    def cores_per_seat(self) -> int:
        return -(-self.threads // self.smt)

    @property
    def tasks_per_seat(self) -> int:
        return max(1, self.smt // self.threads)

    def seats_for(self, tasks: int) -> int:
        return -(-tasks // self.tasks_per_seat)

    def cores_for(self, tasks: int) -> int:
        return self.seats_for(tasks) * self.cores_per_seat

    def tasks_in(self, cores: int) -> int:
        return cores // self.cores_per_seat * self.tasks_per_seat


class Binding(Struct, frozen=True):
    cores: int  # mask of all that the tasks hold
    cpus: tuple[tuple[int, ...], ...]  # for each local rank, in thread order


def capacity(topology: Topology, free: int, request: Request, smt: int) -> int:
    """The most of the request's tasks that `free` holds."""
    return Seating(request.threads, smt).tasks_in((free & topology.with_threads(smt)).bit_count())


def seat_tasks(topology: Topology, free: int, tasks: int, request: Request, smt: int) -> Binding:
    """`tasks` is at most the `capacity`."""
    return bind(topology, free, tasks, Seating(request.threads, smt), request.distribute)


def bind(
    topology: Topology, free: int, tasks: int, seating: Seating, distribute: Distribution | None
) -> Binding:
    """The caller has made sure that the tasks fit in `free`."""
    free &= topology.with_threads(seating.smt)
    count, size = seating.seats_for(tasks), seating.cores_per_seat
    pack = distribute == "pack" or count == 1
    seats: list[int] = []
    taken = 0
    for seated in range(count):
        seat = _next_seat(topology, free & ~taken, taken, size, (count - seated) * size, pack)
        seats.append(seat)
        taken |= seat
    seats.sort(key=lambda seat: seat & -seat)
    cpus = [each for seat in seats for each in _share_out(topology, seat, seating)][:tasks]
    return Binding(
        taken, tuple(_deal_over_sockets(topology, cpus) if distribute == "cyclic" else cpus)
    )


def _next_seat(topology: Topology, free: int, ours: int, size: int, wanted: int, pack: bool) -> int:
    """From the smallest kind of domain that can hold it: cache, NUMA node, socket or host."""
    levels = [[topology.everything], topology.sockets, topology.numa_nodes, topology.caches]
    while not any((domain & free).bit_count() >= size for domain in levels[-1]):
        levels.pop()

    def preference(domain: int) -> list[int]:
        enclosing = topology.domains_of[domain.bit_length() - 1][: len(levels) - 1]
        # Fast cores first, whatever else is asked.
        key = [-min(size, (domain & free & speed).bit_count()) for speed in topology.speeds[:-1]]
        for outer in enclosing:
            held, left = (outer & ours).bit_count(), (outer & free).bit_count()
            # Packing fills the fullest domain that suffices, and so keeps empty ones whole.
            key += [-held, max(0, wanted - left), left] if pack else [held, -left]
        return key

    fitting = (domain for domain in levels[-1] if (domain & free).bit_count() >= size)
    return _take(topology, min(fitting, key=preference) & free, size)


def _take(topology: Topology, available: int, size: int) -> int:
    """`size` cores, fastest first, from as few NUMA nodes and caches as will do."""
    by_room = [
        sorted(filter(None, (each & available for each in level)), key=lambda m: -m.bit_count())
        for level in (topology.sockets, topology.numa_nodes, topology.caches)
    ]
    ordered = (
        index
        for speed in topology.speeds
        for socket in by_room[0]
        for node in by_room[1]
        if node & socket
        for cache in by_room[2]
        for index in bits(cache & node & speed)
    )
    return sum(1 << index for index in itertools.islice(ordered, size))


def _share_out(topology: Topology, seat: int, seating: Seating) -> list[tuple[int, ...]]:
    cpus = [cpu for index in bits(seat) for cpu in topology.cores[index].cpus[: seating.smt]]
    threads = seating.threads
    return [tuple(cpus[n * threads : (n + 1) * threads]) for n in range(seating.tasks_per_seat)]


def _deal_over_sockets(topology: Topology, tasks: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    by_socket = defaultdict(list)
    for cpus in tasks:
        by_socket[topology.cores[topology.index_of[cpus[0]]].socket].append(cpus)
    return [cpus for turn in itertools.zip_longest(*by_socket.values()) for cpus in turn if cpus]
