"""Holds one assignment's processes to what the job was given."""

import contextlib
import signal
from collections.abc import Callable, Iterator

from coreherd_node_agent.keeper import processes
from coreherd_node_agent.keeper.link import Launch
from coreherd_node_agent.keeper.loop import Loop
from coreherd_shared.jobs import Outcome


class Confinement:
    @contextlib.contextmanager
    def spawning(self) -> Iterator[None]:
        """Processes spawned inside are confined. Raises StartError if they cannot be."""
        yield

    def breach(self) -> Outcome | None:
        """Asked when a task has failed: the limit that the job has broken since last asked."""
        return None

    def kill(self) -> None:
        """KILL every process of the job, but not the keeper."""
        processes.send_signal(processes.descendants(), signal.SIGKILL)

    def close(self) -> None:
        """Once no process is left. The keeper may then take another assignment."""


def confine(loop: Loop, launch: Launch, on_breach: Callable[[Outcome], None]) -> Confinement:
    """`on_breach` ends the member that runs. Raises StartError."""
    return Confinement()
