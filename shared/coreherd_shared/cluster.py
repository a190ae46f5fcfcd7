"""Hosts as scheduling sees them: hardware, settings and what is held, in one value."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Literal

from msgspec import Struct, structs

from coreherd_shared.assignments import Hardware
from coreherd_shared.config.declared_cards import declared_cards
from coreherd_shared.config.model import Config, HostSettings, Queue
from coreherd_shared.gpus import Card, card_resource
from coreherd_shared.hostnames import natural_order
from coreherd_shared.topology import Topology

HostState = Literal["up", "down", "unseen", "drained", "unconfigured"]

# Names in the ledger.
SLOTS = "slots"
MEMORY = "memory"


def queue_slots(queue: str) -> str:
    return f"slots@{queue}"


def consumable(name: str) -> str:
    return f"complex.{name}"


class Ledger(Struct, frozen=True):
    """What Redis knows of a host."""

    hardware: Hardware | None = None
    hello: int = 0  # counts the agent's reports of hardware
    up: bool = False
    drained: str | None = None
    held_cpus: frozenset[int] = frozenset()
    used: Mapping[str, int] = {}


class Host(Struct, frozen=True):
    name: str
    state: HostState
    settings: HostSettings
    ledger: Ledger
    topology: Topology | None  # None while neither reported nor declared
    memory: int | None  # None for unlimited
    usable: int  # mask of the cores that jobs may have
    free: int
    cards: tuple[Card, ...] = ()

    def used(self, resource: str) -> int:
        return self.ledger.used.get(resource, 0)

    def booked(self, card: Card, what: str = "share") -> int:
        return self.used(card_resource(card.uuid, what))

    def idle(self) -> "Host":
        """The host as it would be, in service and with nothing held."""
        state: HostState = "unconfigured" if self.state == "unconfigured" else "up"
        ledger = structs.replace(self.ledger, held_cpus=frozenset(), used={})
        cards = tuple(structs.replace(card, fault=None) for card in self.cards)
        return structs.replace(self, state=state, ledger=ledger, free=self.usable, cards=cards)


def describe_host(name: str, config: Config, ledger: Ledger) -> Host:
    settings = config.host_settings(name)
    hardware = ledger.hardware
    if hardware and not hardware.simulated:
        topology: Topology | None = hardware.topology
        memory: int | None = settings.memory or hardware.memory
        cards = hardware.cards
    else:
        # A simulated agent reports this machine, which says nothing of a host that was removed.
        reported = hardware.topology if hardware and config.admits(name) else None
        topology = config.declared_topology(name) or reported
        memory = settings.memory
        declared = settings.gpus, settings.gpu_model, settings.gpu_memory
        cards = declared_cards(name, topology, *declared) if settings.gpus else ()
    usable = held = 0
    if topology:
        topology = topology.reserving(settings.reserved_cpus)
        usable = topology.usable
        held = topology.cores_of(ledger.held_cpus)
    state = _state(name, config, ledger)
    return Host(name, state, settings, ledger, topology, memory, usable, usable & ~held, cards)


def _state(name: str, config: Config, ledger: Ledger) -> HostState:
    if not config.admits(name):
        return "unconfigured"
    if ledger.drained is not None:
        return "drained"
    if ledger.hardware is None:
        return "unseen"
    return "up" if ledger.up else "down"


class Cluster:
    """A configuration and its hosts. Hosts may be replaced in `hosts`, but not added."""

    def __init__(self, config: Config, hosts: dict[str, Host]) -> None:
        self.config = config
        self.hosts = hosts
        self.used: Mapping[str, int] = {}  # of cluster-wide consumables
        self._order: dict[str, list[str]] = {}

    @cached_property
    def idle(self) -> "Cluster":
        return Cluster(self.config, {name: host.idle() for name, host in self.hosts.items()})

    @cached_property
    def queues_with_cards(self) -> frozenset[str]:
        """They offer the tag GPU, whatever the state of the cards."""
        return self._queues_of(host for host in self.hosts.values() if host.cards)

    @cached_property
    def queues_that_may_have_cards(self) -> frozenset[str]:
        """Nothing is ruled out for a host that is neither described nor seen yet."""
        if not self.hosts:
            return frozenset(self.config.queues)
        unknown = (host for host in self.hosts.values() if not host.topology)
        return self.queues_with_cards | self._queues_of(unknown)

    def _queues_of(self, hosts: Iterable[Host]) -> frozenset[str]:
        names = [host.name for host in hosts if self.config.admits(host.name)]
        queues = self.config.queues.values()
        return frozenset(queue.name for queue in queues if any(map(queue.covers, names)))

    def hosts_of(self, queue: Queue) -> Iterator[Host]:
        """The queue's hosts, lowest `seq_no` first, then by name."""
        if queue.name not in self._order:
            self._order[queue.name] = sorted(
                (name for name in self.hosts if queue.covers(name) and self.config.admits(name)),
                key=lambda name: (
                    queue.seq_no_on(name),
                    self.hosts[name].settings.seq_no,
                    natural_order(name),
                ),
            )
        return (self.hosts[name] for name in self._order[queue.name])


def build_cluster(config: Config, ledgers: Mapping[str, Ledger]) -> Cluster:
    present = {name for name, ledger in ledgers.items() if not _has_left(name, config, ledger)}
    names = sorted(config.declared_hosts | present, key=natural_order)
    return Cluster(
        config, {name: describe_host(name, config, ledgers.get(name, Ledger())) for name in names}
    )


def _has_left(name: str, config: Config, ledger: Ledger) -> bool:
    """A silent, empty host is expected back only if it is real and would be admitted."""
    real = ledger.hardware is not None and not ledger.hardware.simulated
    return not (ledger.up or ledger.held_cpus or (real and config.admits(name)))
