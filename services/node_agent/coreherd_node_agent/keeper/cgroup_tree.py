"""The layout of a delegated cgroup: one child for daemons and keepers, and one for each job."""

import contextlib
import os

from msgspec import Struct

from coreherd_node_agent.keeper.cgroup import Cgroup
from coreherd_shared.assignments import Assignment

DAEMONS = "coreherd-daemons"
JOB_PREFIX = "coreherd-job-"


class CgroupTree(Struct, frozen=True):
    root: Cgroup
    processes_per_core: int

    @property
    def daemons(self) -> Cgroup:
        return self.root.child(DAEMONS)

    def group_of(self, assignment: Assignment) -> Cgroup:
        # Simulated hosts share one tree.
        return self.root.child(
            f"{JOB_PREFIX}{assignment.job}-{assignment.share.host}-{assignment.id}"
        )


def link_beside(journal: str) -> str:
    """Points to an assignment's cgroup while it exists, for an agent whose keeper has died."""
    return f"{journal}.cgroup"


def remove_linked(journal: str) -> bool:
    """Kills and removes an assignment's cgroup, if it has one. False while a process is left."""
    with contextlib.suppress(FileNotFoundError):
        link = link_beside(journal)
        if not Cgroup(os.readlink(link)).remove():
            return False
        os.unlink(link)
    return True
