"""A keeper's life: take the journal, run the granted members one after another, finish."""

import os
import signal
import socket
import traceback
from collections import deque

from coreherd_node_agent.keeper import processes, shell
from coreherd_node_agent.keeper.journal import Entry, JournalWriter
from coreherd_node_agent.keeper.link import AgentLink, Launch
from coreherd_node_agent.keeper.loop import Loop
from coreherd_node_agent.keeper.member import Member, start_failure
from coreherd_node_agent.keeper.stream import Stream, dial
from coreherd_node_agent.keeper.tasks import Launcher
from coreherd_shared import wire
from coreherd_shared.assignments import Orders
from coreherd_shared.codec import from_plain
from coreherd_shared.jobs import GRANT_SECONDS, Outcome


def keep(connection: socket.socket) -> None:
    """Runs in a child of the shepherd."""
    os.setsid()
    processes.adopt_orphans()
    channel = wire.Channel(connection)
    try:
        launch = from_plain(channel.receive(), Launch)
    except ConnectionError:
        return
    if journal := JournalWriter.begin(launch.journal):
        nothing = os.open(os.devnull, os.O_RDWR)
        for standard in (0, 1, 2):
            os.dup2(nothing, standard)
        try:
            Keeper(launch, journal, channel).run()
        except Exception:
            journal.write(Entry(crash=traceback.format_exc()))
            raise


class Keeper:
    def __init__(self, launch: Launch, journal: JournalWriter, channel: wire.Channel) -> None:
        self._assignment = assignment = launch.assignment
        self._journal = journal
        self._loop = Loop()
        self._launcher = Launcher(assignment, launch.bind)
        self._granted = deque(assignment.members)
        self._member: Member | None = None
        self._stream: Stream | None = None
        self._go = False
        self._stopped = False
        self._loop.when_signalled(signal.SIGCHLD, self._reap)
        self._loop.when_signalled(signal.SIGTERM, lambda: self._stop("its host was shut down"))
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        self._agent = AgentLink(self._loop, channel, launch.socket, self._obey)

    def run(self) -> None:
        self._obey(self._assignment.orders)
        self._agent.obey_received()
        try:
            self._set_up()
        except shell.StartError as error:
            outcome = start_failure(error, self._assignment.share.host)
            while self._granted:
                self._journal.write(Entry(ended=(self._granted.popleft(), outcome)))
        while self._granted:
            self._run_member(self._granted.popleft())
        self._launcher.clean_up()
        self._journal.finish()
        self._agent.close()
        # The cores are free now, however long the reader takes over the last of the output.
        if self._stream:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            self._stream.close()

    def _set_up(self) -> None:
        spec, share = self._assignment.spec, self._assignment.share
        if spec.stream:
            several = share.size > 1 or spec.array is not None
            reason = "its `coreherd run` went away"
            self._stream = Stream(
                self._loop, dial(spec.stream), several, lambda: self._stop(reason)
            )
        shell.become_owner(spec)
        if len(self._granted) > 1:
            self._loop.after(GRANT_SECONDS, self._return_granted)

    def _run_member(self, position: int) -> None:
        member = Member(
            self._loop, self._assignment, position, self._launcher, self._stream, self._note_failure
        )
        if member.prepare() and self._wait_for_go():
            if self._launcher.tasks:
                self._run_tasks(member)
            else:  # the script is on another host; this one only holds its cores
                self._loop.run_until(lambda: self._stopped)
        outcome = member.finish()
        self._journal.write(
            Entry(ended=(position, outcome)) if outcome else Entry(returned=(position,))
        )

    def _wait_for_go(self) -> bool:
        if not self._go:
            self._journal.write(Entry(prepared=True))
            self._agent.tell_now()
            self._loop.run_until(lambda: self._go or self._stopped)
        return not self._stopped

    def _run_tasks(self, member: Member) -> None:
        self._journal.write(Entry(started=member.position))
        self._member = member
        member.start()
        self._agent.tell_soon()
        self._loop.run_until(lambda: not member.processes_left)
        self._member = None

    def _reap(self) -> None:
        if self._member:
            self._member.reap()

    def _note_failure(self, outcome: Outcome) -> None:
        """Other hosts should not wait out our grace period to hear of it."""
        self._journal.write(Entry(failure=outcome))
        self._agent.tell_now()

    def _obey(self, orders: Orders) -> None:
        self._go |= orders.go
        if orders.stop is not None:
            self._stop(orders.stop)
        if self._member and self._member.position in orders.cancelled:
            self._member.cancel("cancelled by its owner")
        if set(orders.cancelled) & set(self._granted):
            self._return_granted()

    def _stop(self, reason: str) -> None:
        self._stopped = True
        self._return_granted()
        if self._member:
            self._member.cancel(reason)

    def _return_granted(self) -> None:
        if self._granted:
            self._journal.write(Entry(returned=tuple(self._granted)))
            self._granted.clear()
            self._agent.tell_soon()
