"""What passes between allocators and an agent: assignments one way, reports the other."""

from msgspec import Struct

from coreherd_shared.gpus import Card
from coreherd_shared.jobs import JobSpec, Outcome, Placement, Request, Share
from coreherd_shared.topology import Topology


class Orders(Struct, frozen=True):
    """The part of an assignment that changes. It only moves on, so repeats are harmless."""

    go: bool = False
    addresses: tuple[str, ...] = ()  # of the first host's keeper; there, of every host's
    stop: str | None = None  # the reason
    cancelled: tuple[int, ...] = ()  # positions of single members


class Assignment(Struct, frozen=True):
    """One host's part of an allocation."""

    id: str
    job: int
    spec: JobSpec
    request: Request
    environment: dict[str, str]
    script: bytes
    share: Share
    members: tuple[int, ...]  # positions, to be run one after another
    incarnation: str
    orders: Orders
    token: str = ""  # admits calls to the allocation's keepers
    placement: Placement | None = None  # on the first host


class Hardware(Struct, frozen=True):
    topology: Topology
    memory: int
    simulated: bool = False
    confinement: str | None = None  # "cgroup" or "psutil", once an agent has said
    cards: tuple[Card, ...] = ()


class Hello(Struct, frozen=True, tag="hello"):
    hardware: Hardware
    incarnation: str  # changes when the host has forgotten what it started


class Goodbye(Struct, frozen=True, tag="goodbye"):
    pass


class Progress(Struct, frozen=True, tag="progress"):
    """News of one assignment."""

    assignment: str
    job: int
    address: str | None = None
    prepared: bool = False
    running: int | None = None
    failure: Outcome | None = None  # known, though the tasks may still be ending
    ended: tuple[tuple[int, Outcome], ...] = ()
    returned: tuple[int, ...] = ()  # members that this host will not start after all
    done: bool = False  # no process is left


Report = Hello | Goodbye | Progress
