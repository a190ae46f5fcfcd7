"""Sees one assignment through: finds or starts its keeper, passes orders on, reports back."""

import contextlib
import signal
import threading
import time

import redis
from msgspec import structs

from coreherd_node_agent.host_files import HostFiles
from coreherd_node_agent.keeper import processes
from coreherd_node_agent.keeper.cgroup_tree import remove_linked
from coreherd_node_agent.keeper.environment import marker_of
from coreherd_node_agent.keeper.journal import JournalReader, JournalWriter
from coreherd_node_agent.keeper.link import Launch, Message
from coreherd_node_agent.keepers import Keepers
from coreherd_node_agent.news import News
from coreherd_shared import wire
from coreherd_shared.assignments import Assignment, Orders
from coreherd_shared.codec import to_plain
from coreherd_shared.logs import log
from coreherd_shared.store import host_side
from coreherd_shared.store.connection import RETRY_SECONDS, Store


class Follower:
    def __init__(
        self, store: Store, files: HostFiles, keepers: Keepers, assignment: Assignment, bind: bool
    ) -> None:
        self._store = store
        self._files = files
        self._keepers = keepers
        self._assignment = assignment
        self._bind = bind
        self._log = log.bind(job=assignment.job, assignment=assignment.id)
        self._journal = JournalReader(files.journal(assignment.id))
        self._news = News(assignment)
        self._from_earlier_boot = assignment.incarnation != files.incarnation
        self._orders_lock = threading.Lock()
        self._channel: wire.Channel | None = None

    def order(self, orders: Orders) -> None:
        with self._orders_lock:
            self._assignment = structs.replace(self._assignment, orders=orders)
            if self._channel:
                with contextlib.suppress(OSError):
                    self._channel.send(to_plain(Message(orders=orders)))

    @property
    def has_keeper(self) -> bool:
        return self._channel is not None

    def run(self) -> None:
        try:
            while self._needs_keeper():
                self._listen_to_keeper()
                if self._needs_keeper():
                    time.sleep(RETRY_SECONDS)
            while not remove_linked(self._files.journal(self._assignment.id)):
                time.sleep(RETRY_SECONDS)
            if not self._news.finished:
                self._give_up()
            self._report()
            self._files.forget(self._assignment.id)
        finally:
            self._journal.close()

    def _needs_keeper(self) -> bool:
        """True while a keeper is at work, or one may still be started."""
        if self._news.finished:
            return False
        # Asked first: a journal that no keeper holds can then be read to its true end.
        kept = self._journal.has_keeper()
        self._news.add(self._journal.new_entries())
        may_start = not (self._news.began or self._from_earlier_boot)
        return may_start or (kept and not self._news.finished)

    def _listen_to_keeper(self) -> None:
        with contextlib.suppress(OSError):
            self._connect()
            while self._channel and not self._news.finished:
                self._report()
                self._channel.receive()
                self._news.add(self._journal.new_entries())
        with self._orders_lock:
            if self._channel and self._news.reusable:
                self._keepers.put_back(self._assignment.spec, self._channel)
            elif self._channel:
                self._channel.close()
            self._channel = None

    def _connect(self) -> None:
        with self._orders_lock:
            assignment, files = self._assignment, self._files
            journal, socket = files.journal(assignment.id), files.socket(assignment.id)
            if self._news.began:
                self._channel = wire.connect(socket)
                self._channel.send(to_plain(Message(orders=assignment.orders)))
            elif assignment.orders.stop is None:
                self._channel = self._keepers.take(assignment.spec)
                launch = Launch(assignment, journal, socket, self._bind)
                self._channel.send(to_plain(Message(launch=launch)))
            elif never_started := JournalWriter.begin(journal):
                never_started.finish(reusable=False)

    def _give_up(self) -> None:
        host = self._assignment.share.host
        cause = "its keeper crashed" if self._news.crash else "its keeper was killed"
        if self._from_earlier_boot:
            cause = "the host restarted"
        self._log.error("lost", cause=cause, traceback=self._news.crash)
        # Its cores may be handed on only when nothing of it is left.
        while strays := processes.marked(marker_of(self._assignment)):
            processes.send_signal(strays, signal.SIGKILL)
            time.sleep(RETRY_SECONDS)
        self._news.lose(f"{cause} (on {host})", everything=self._from_earlier_boot)

    def _report(self) -> None:
        if not (progress := self._news.take()):
            return
        while True:
            try:
                host_side.report(self._store, self._assignment.share.host, progress)
                break
            except redis.RedisError:
                time.sleep(RETRY_SECONDS)
        for _, outcome in progress.ended:
            if outcome.state != "completed":
                self._log.info(outcome.state, reason=outcome.reason)
        if progress.done:
            self._log.info("finished")
