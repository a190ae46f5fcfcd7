"""Turns a journal's entries into reports."""

from collections.abc import Iterable

from coreherd_node_agent.keeper.journal import Entry
from coreherd_shared.assignments import Assignment, Progress
from coreherd_shared.jobs import EXIT_OWN_FAILURE, Outcome


class News:
    """What a journal has said, and how much of that is still to be reported."""

    def __init__(self, assignment: Assignment) -> None:
        self.began = False
        self.finished = False
        self.reusable = False
        self.crash = ""
        self._assignment = assignment
        self._open = dict.fromkeys(assignment.members)
        self._running: int | None = None
        self._unreported: list[Entry] = []

    def add(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self.began = True
            self.finished |= entry.finished
            self.reusable |= entry.reusable
            self.crash += entry.crash
            if entry.started is not None:
                self._running = entry.started
            for position in entry.ended[:1] if entry.ended else entry.returned:
                self._open.pop(position, None)
            if entry.version is None:
                self._unreported.append(entry)

    def lose(self, reason: str, everything: bool) -> None:
        """The keeper has gone. Its journal shows what it never started, unless in doubt too."""
        lost = list(self._open)[: None if everything else 1]
        outcome = Outcome("lost", EXIT_OWN_FAILURE, reason)
        self.add(Entry(ended=(position, outcome)) for position in lost)
        self.add([Entry(returned=tuple(self._open), finished=True)])

    def take(self) -> Progress | None:
        entries, self._unreported = self._unreported, []
        if not entries:
            return None
        return Progress(
            assignment=self._assignment.id,
            job=self._assignment.job,
            address=next((entry.address for entry in entries if entry.address), None),
            prepared=any(entry.prepared for entry in entries),
            running=self._running,
            failure=next((entry.failure for entry in entries if entry.failure), None),
            ended=tuple(entry.ended for entry in entries if entry.ended),
            returned=tuple(position for entry in entries for position in entry.returned),
            done=self.finished,
        )
