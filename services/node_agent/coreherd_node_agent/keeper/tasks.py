"""The processes that an assignment starts on this host: what each runs, sees and is bound to."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from functools import cached_property

from msgspec import Struct

from coreherd_node_agent.keeper import shell
from coreherd_node_agent.keeper.processes import MARKER
from coreherd_shared.assignments import Assignment
from coreherd_shared.idsets import format_idset


class Task(Struct, frozen=True):
    rank: int
    cpus: set[int]
    environment: Mapping[bytes, bytes]


def marker_of(assignment: Assignment) -> str:
    return f"{assignment.share.host}/{assignment.id}"


class Launcher:
    """Works everything out once, since an array runs the same tasks again and again."""

    def __init__(self, assignment: Assignment, bind: bool) -> None:
        self._assignment = assignment
        self._bind = bind
        self._bound_to: set[int] = set()
        self._scratch: str | None = None

    @cached_property
    def tasks(self) -> list[Task]:
        share = self._assignment.share
        if not self._assignment.spec.batch:
            return [self._task(local_rank, set(cpus)) for local_rank, cpus in enumerate(share.cpus)]
        # The script runs once, with all that the job has on its first host.
        return [self._task(0, set().union(*share.cpus))] if share.first_rank == 0 else []

    def _task(self, local_rank: int, cpus: set[int]) -> Task:
        assignment, share = self._assignment, self._assignment.share
        rank = share.first_rank + local_rank
        environment = assignment.environment | {
            "COREHERD_JOB_ID": str(assignment.job),
            "COREHERD_RANK": str(rank),
            "COREHERD_SIZE": str(share.size),
            "COREHERD_LOCAL_RANK": str(local_rank),
            "COREHERD_HOST": share.host,
            "COREHERD_THREADS": str(assignment.request.threads),
            "COREHERD_CPUS": format_idset(cpus),
            MARKER: marker_of(assignment),
        }
        return Task(rank, cpus, {os.fsencode(k): os.fsencode(v) for k, v in environment.items()})

    @cached_property
    def command(self) -> tuple[str, list[str]]:
        """The program and its arguments. Raises StartError if there is no such program."""
        assignment = self._assignment
        argv = list(assignment.spec.command)
        if assignment.spec.batch:
            argv = [*shell.interpreter_of(assignment.script), self._copy_script(), *argv[1:]]
        return shell.find_program(argv[0], assignment.environment), argv

    def _copy_script(self) -> str:
        try:
            self._scratch = self._scratch or tempfile.mkdtemp(prefix="coreherd-", dir="/tmp")
            path = os.path.join(self._scratch, os.path.basename(self._assignment.spec.command[0]))
            with open(path, "wb") as copy:
                copy.write(self._assignment.script)
        except OSError as error:
            raise shell.StartError(f"cannot copy the script to /tmp: {error.strerror}") from None
        return path

    def spawn(self, task: Task, index: int | None, stdio: tuple[int, int, int]) -> int:
        if self._bind and task.cpus and task.cpus != self._bound_to:
            shell.bind_to(task.cpus)
            self._bound_to = task.cpus
        environment = task.environment
        if index is not None:
            environment = {**environment, b"COREHERD_INDEX": b"%d" % index}
        return shell.spawn(*self.command, environment, stdio)

    def clean_up(self) -> None:
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
