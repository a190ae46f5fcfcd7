"""One assignment, in its keeper: the granted members, one after another."""

import signal
from collections import deque

from coreherd_node_agent.keeper import shell
from coreherd_node_agent.keeper.confinement import Confinement, confine
from coreherd_node_agent.keeper.journal import Entry, JournalWriter
from coreherd_node_agent.keeper.link import AgentLink
from coreherd_node_agent.keeper.loop import Loop
from coreherd_node_agent.keeper.member import Member, start_failure
from coreherd_node_agent.keeper.stream import Stream, dial
from coreherd_node_agent.keeper.tasks import Launcher
from coreherd_shared.jobs import GRANT_SECONDS, Outcome


class Duty:
    def __init__(self, loop: Loop, agent: AgentLink, journal: JournalWriter) -> None:
        assert agent.launch
        self.stream: Stream | None = None
        self._loop = loop
        self._agent = agent
        self._journal = journal
        self._launch = agent.launch
        self._assignment = agent.launch.assignment
        self._launcher = Launcher(self._assignment, agent.launch.bind)
        self._granted = deque(self._assignment.members)
        self._member: Member | None = None
        self._stopped = False
        self._confinement = Confinement()
        loop.when_signalled(signal.SIGCHLD, self._reap)
        agent.on_orders = self._obey

    def run(self) -> None:
        self._obey()
        expiry = self._loop.after(GRANT_SECONDS, self._return_granted)
        try:
            self._set_up()
        except shell.StartError as error:
            outcome = start_failure(error, self._assignment.share.host)
            while self._granted:
                self._journal.write(Entry(ended=(self._granted.popleft(), outcome)))
        while self._granted:
            self._run_member(self._granted.popleft())
        self._loop.cancel(expiry)
        self._launcher.clean_up()
        self._confinement.close()

    def stop(self, reason: str) -> None:
        self._stopped = True
        self._return_granted()
        if self._member:
            self._member.cancel(reason)

    def _set_up(self) -> None:
        spec, share = self._assignment.spec, self._assignment.share
        if spec.stream:
            several = share.size > 1 or spec.array is not None
            reason = "its `coreherd run` went away"
            self.stream = Stream(self._loop, dial(spec.stream), several, lambda: self.stop(reason))
        self._confinement = confine(self._loop, self._launch, self._end_member)
        shell.become_owner(spec)

    def _end_member(self, outcome: Outcome) -> None:
        if self._member:
            self._member.end(outcome)

    def _run_member(self, position: int) -> None:
        member = Member(
            self._loop,
            self._assignment,
            position,
            self._launcher,
            self.stream,
            self._confinement,
            self._note_failure,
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
        if not self._agent.orders.go:
            self._journal.write(Entry(prepared=True))
            self._agent.tell_now()
            self._loop.run_until(lambda: self._agent.orders.go or self._stopped)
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

    def _obey(self) -> None:
        orders = self._agent.orders
        if orders.stop is not None:
            self.stop(orders.stop)
        if self._member and self._member.position in orders.cancelled:
            self._member.cancel("cancelled by its owner")
        if not set(orders.cancelled).isdisjoint(self._granted):
            self._return_granted()

    def _return_granted(self) -> None:
        if self._granted:
            self._journal.write(Entry(returned=tuple(self._granted)))
            self._granted.clear()
            self._agent.tell_soon()
