"""One run of a job's tasks on this host, from opening their files until no process is left."""

import contextlib
import os
import sched
import signal
import time
from collections.abc import Callable

from msgspec import structs

from coreherd_node_agent.keeper import processes
from coreherd_node_agent.keeper.confinement import Confinement
from coreherd_node_agent.keeper.loop import Loop
from coreherd_node_agent.keeper.shell import StartError
from coreherd_node_agent.keeper.stdio import Stdio
from coreherd_node_agent.keeper.stream import Stream
from coreherd_node_agent.keeper.tasks import Launcher
from coreherd_shared.assignments import Assignment
from coreherd_shared.jobs import EXIT_CANCELLED, EXIT_TIMEOUT, Outcome
from coreherd_shared.units import format_duration
from coreherd_shared.wording import printable

GRACE_SECONDS = 10
_KILL_AGAIN_SECONDS = 0.1


class Member:
    def __init__(
        self,
        loop: Loop,
        assignment: Assignment,
        position: int,
        launcher: Launcher,
        stream: Stream | None,
        confinement: Confinement,
        on_failure: Callable[[Outcome], None],
    ) -> None:
        spec = assignment.spec
        self.position = position
        self.processes_left = False
        self._loop = loop
        self._assignment = assignment
        self._launcher = launcher
        self._stream = stream
        self._confinement = confinement
        self._on_failure = on_failure
        self._index = spec.array.index_at(position) if spec.array else None
        self._stdio = Stdio(spec, assignment.job, self._index, stream)
        self._descriptors: list[tuple[int, int, int]] = []
        self._ranks: dict[int, int] = {}
        self._outcome: Outcome | None = None
        self._timer: sched.Event | None = None
        self._began = time.monotonic()

    def prepare(self) -> bool:
        """Do all that can fail, short of running user code."""
        try:
            for task in self._launcher.tasks:
                self._descriptors.append(self._stdio.open_for(task.rank))
                _ = self._launcher.command
        except StartError as error:
            self._fail_to_start(error)
        return self._outcome is None

    def start(self) -> None:
        self._began = time.monotonic()
        if limit := self._assignment.request.time:
            reason = f"it reached its time limit of {format_duration(limit)}"
            outcome = Outcome("timeout", EXIT_TIMEOUT, reason)
            self._timer = self._loop.after(limit, lambda: self.end(outcome))
        try:
            with self._confinement.spawning():
                for task, descriptors in zip(self._launcher.tasks, self._descriptors, strict=True):
                    self._ranks[self._launcher.spawn(task, self._index, descriptors)] = task.rank
                    self.processes_left = True
        except StartError as error:
            self._fail_to_start(error)
        self._stdio.close()

    def cancel(self, reason: str) -> None:
        self.end(Outcome("cancelled", EXIT_CANCELLED, reason))

    def reap(self) -> None:
        exited, self.processes_left = processes.reap()
        for pid, code in exited:
            rank = self._ranks.pop(pid, None)
            if rank is None or not code:
                continue
            if self._outcome and self._outcome.state == "cancelled" and code == -signal.SIGKILL:
                self._outcome = structs.replace(self._outcome, exit_code=128 + signal.SIGKILL)
            self.end(self._confinement.breach() or self._task_failure(rank, code))
        if exited and not self._ranks:
            self.end(Outcome("completed", 0))

    def finish(self) -> Outcome | None:
        """Once no process is left. None if it was neither started nor ended."""
        self._loop.cancel(self._timer)
        self._stdio.close()
        if self._stream:
            self._stream.drain()
        seconds = time.monotonic() - self._began
        return self._outcome and structs.replace(self._outcome, seconds=seconds)

    def _task_failure(self, rank: int, code: int) -> Outcome:
        share = self._assignment.share
        who = "it" if share.size == 1 else f"rank {rank} on {share.host}"
        if self._assignment.spec.batch:
            who = "the script"
        if code > 0:
            return Outcome("failed", code, f"{who} exited with status {code}")
        reason = f"{who} was killed by signal {-code} ({signal.strsignal(-code)})"
        return Outcome("failed", 128 - code, reason)

    def _fail_to_start(self, error: StartError) -> None:
        outcome = start_failure(error, self._assignment.share.host)
        # A client that is attached shows the reason by itself.
        if self._descriptors and not self._stream:
            with contextlib.suppress(OSError):
                os.write(self._descriptors[0][2], f"coreherd: {outcome.reason}\n".encode())
        self.end(outcome)

    def end(self, outcome: Outcome) -> None:
        """The first cause stands. Whatever still runs, stray children included, is ended."""
        if self._outcome:
            return
        self._outcome = outcome
        if not self.processes_left:
            return
        if outcome.state != "completed":
            self._on_failure(outcome)
        everyone = processes.descendants()
        processes.send_signal(everyone, signal.SIGTERM)
        processes.send_signal(everyone, signal.SIGCONT)  # a stopped process would not see TERM
        self._loop.cancel(self._timer)
        self._timer = self._loop.after(GRACE_SECONDS, self._kill)

    def _kill(self) -> None:
        self._confinement.kill()
        self._timer = self._loop.after(_KILL_AGAIN_SECONDS, self._kill)


def start_failure(error: StartError, host: str) -> Outcome:
    return Outcome("failed", error.exit_code, printable(f"{error} (on {host})"))
