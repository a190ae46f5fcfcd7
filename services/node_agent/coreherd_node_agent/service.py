"""The agent's actor and daemon."""

import contextlib
import threading
from collections.abc import Mapping

import redis
from msgspec import structs

from coreherd_node_agent.delegation import has_tree
from coreherd_node_agent.follower import Follower
from coreherd_node_agent.gpu.inventory import Fault
from coreherd_node_agent.gpu.watch import CardWatch
from coreherd_node_agent.hardware import discover
from coreherd_node_agent.host_files import HostFiles
from coreherd_node_agent.keeper.cgroup_tree import remove_linked
from coreherd_node_agent.keeper.link import Message
from coreherd_node_agent.keepers import Keepers
from coreherd_shared import daemon, wire
from coreherd_shared.assignments import Hardware, Hello, Orders
from coreherd_shared.broker import StreamsBroker
from coreherd_shared.codec import to_plain
from coreherd_shared.folder import ClusterFolder
from coreherd_shared.logs import log
from coreherd_shared.store import host_side, keys
from coreherd_shared.store.connection import Store, wait_for_store

_UNKNOWN = Orders(stop="the cluster no longer knows this job")
_LAST_REPORT_SECONDS = 0.5


class Agent:
    def __init__(self, store: Store, folder: ClusterFolder, host: str, hardware: Hardware) -> None:
        self._store = store
        self._folder = folder
        self._files = HostFiles(folder, host)
        self._keepers = Keepers(folder.shepherd_socket)
        self._host = host
        self._hello = Hello(hardware, self._files.incarnation)
        self._joined = False
        self._announcing = threading.Lock()
        self.gpus = CardWatch(self._files.cards, self._files.incarnation, self._on_gpu_change)
        self._followers: dict[str, Follower] = {}
        self._changed = threading.Condition()
        self.broker = StreamsBroker(store)
        self.broker.add_actor(keys.HOST_QUEUE % host, self.follow)

    def follow(self, assignment_id: str) -> None:
        """Bring the host into line with what Redis says of one assignment."""
        # A follower leaves only after its assignment has left Redis. Reading under the same lock
        # therefore never finds an assignment that has already been run.
        with self._changed:
            assignment = host_side.read_assignment(self._store, self._host, assignment_id)
            if follower := self._followers.get(assignment_id):
                follower.order(assignment.orders if assignment else _UNKNOWN)
            elif assignment:
                bind = not self._hello.hardware.simulated
                follower = Follower(self._store, self._files, self._keepers, assignment, bind)
                self._followers[assignment_id] = follower
                threading.Thread(
                    target=self._see_through, args=[assignment_id], daemon=True
                ).start()
            else:
                self._dismiss(assignment_id)

    def _see_through(self, assignment_id: str) -> None:
        try:
            self._followers[assignment_id].run()
        except Exception:
            log.exception("cannot follow an assignment; will try again", assignment=assignment_id)
        with self._changed:
            del self._followers[assignment_id]
            self._changed.notify_all()

    def _dismiss(self, assignment_id: str) -> None:
        try:
            keeper = wire.connect(self._files.socket(assignment_id))
            with keeper.socket:
                keeper.send(to_plain(Message(orders=_UNKNOWN)))
        except OSError:
            if not remove_linked(self._files.journal(assignment_id)):
                return  # the next beat comes back to it
        self._files.forget(assignment_id)

    def _note_hardware(self) -> None:
        # The shepherd decides this, and may start after us, or again in another cgroup.
        confinement = "cgroup" if has_tree(self._folder) else "psutil"
        known = self._hello.hardware
        hardware = structs.replace(known, confinement=confinement, cards=self.gpus.cards)
        if hardware != known:
            self._hello = structs.replace(self._hello, hardware=hardware)
            self._joined = False

    def _on_gpu_change(self, new_faults: Mapping[str, Fault]) -> None:
        """No job is to be placed on a bad card while the next beat is awaited."""
        with contextlib.suppress(redis.RedisError):
            if self.gpus.cards != self._hello.hardware.cards:
                self.beat()

    def _announce(self) -> bool:
        with self._announcing:
            self._note_hardware()
            first, readings = not self._joined, self.gpus.readings
            rejoined = host_side.beat(self._store, self._host, self._hello, first, readings)
            self._joined = True
        return rejoined

    def beat(self) -> None:
        rejoined = self._announce()
        assigned = host_side.assigned(self._store, self._host)
        with self._changed:
            followed = set(self._followers)
        known = assigned | followed | self._files.assignments()
        for assignment_id in known if rejoined else known - (assigned & followed):
            self.follow(assignment_id)

    def leave(self) -> None:
        """Jobs run on. Those that have ended are reported now, or else by the next agent."""
        self._announcing.acquire()  # for good: no change of a card may follow the Goodbye
        with contextlib.suppress(redis.RedisError):
            host_side.say_goodbye(self._store, self._host)
        with self._changed:
            self._changed.wait_for(
                lambda: all(each.has_keeper for each in self._followers.values()),
                _LAST_REPORT_SECONDS,
            )


def serve(folder: ClusterFolder, host: str, simulated: bool) -> None:
    folder.lock(f"agent-{host}")
    agent = Agent(wait_for_store(folder), folder, host, discover(simulated))
    daemon.hold_stop_signals()
    daemon.start_worker(agent.broker)
    if not simulated:
        agent.gpus.start()
    daemon.repeat_until_stopped(agent.beat, host_side.HEARTBEAT_SECONDS)
    agent.leave()
