"""One assignment's cgroup.

`posix_spawn` starts a process in its caller's group, so the keeper steps in to spawn.
"""

import contextlib
import os
import select
from collections.abc import Callable

from coreherd_node_agent.keeper import breaches, processes
from coreherd_node_agent.keeper.cgroup_tree import CgroupTree, link_beside, remove_linked
from coreherd_node_agent.keeper.link import Launch
from coreherd_node_agent.keeper.loop import Loop
from coreherd_shared.idsets import format_idset
from coreherd_shared.jobs import Outcome

_MOST_PIDS = 2**22  # the kernel refuses a higher limit
_NEGLIGIBLE_PART_OF_LIMIT = 1 / 16


class JobCgroup:
    """Its methods raise OSError."""

    def __init__(
        self, loop: Loop, tree: CgroupTree, launch: Launch, on_oom_kill: Callable[[Outcome], None]
    ) -> None:
        share = launch.assignment.share
        self._loop = loop
        self._journal = launch.journal
        self._on_oom_kill = on_oom_kill
        self._outside = tree.daemons
        self._group = tree.group_of(launch.assignment)
        self._host = share.host
        self._cpus = [cpu for core in share.cores for cpu in core.cpus] if launch.bind else []
        self._memory_limit = share.memory_limit
        self._process_limit = min(tree.processes_per_core * (len(share.cores) or 1), _MOST_PIDS)
        self._is_array = launch.assignment.spec.array is not None
        self._inside = False
        self._events: tuple[select.epoll, int] | None = None
        self._oom_kills = self._refused_forks = 0

    def create(self) -> None:
        group = self._group
        os.symlink(group.path, link_beside(self._journal))
        os.mkdir(group.path)
        if self._cpus:
            group.write("cpuset.cpus", format_idset(self._cpus))
        if self._memory_limit:
            group.write_if_offered("memory.swap.max", 0)
            group.write("memory.oom.group", 1)
        group.write_if_offered("pids.max", self._process_limit)
        self._oom_kills = self._refused_forks = 0
        # The file always counts as readable, so only an epoll of its own can wait for a change.
        changes = select.epoll()
        file = os.open(f"{group.path}/memory.events", os.O_RDONLY)
        self._events = changes, file
        os.read(file, 4096)
        changes.register(file, select.EPOLLPRI)
        self._loop.when_readable(changes.fileno(), self._hear_of_memory)

    def before_spawn(self) -> None:
        if self._is_array and not processes.has_children():
            self._forget_last_member()
        if self._memory_limit:
            # Or the job could take the keeper with it, by running out of memory just now.
            self._group.write("memory.max", "max")
        if not self._inside:
            self._group.join()
            self._inside = True

    def after_spawn(self) -> None:
        # A move may wait some 15 ms for the kernel, so between members we stay where that is safe.
        if self._memory_limit or not self._is_array:
            self._step_out()
        if self._memory_limit:
            self._group.write("memory.max", self._memory_limit)

    def breach(self) -> Outcome | None:
        oom_kill, refused_fork = self._new_oom_kill(), self._new_refused_fork()
        return oom_kill or refused_fork

    def kill(self) -> None:
        self._step_out()
        self._group.kill()

    def remove(self) -> None:
        """Should a process linger, the agent sees to the rest before it frees the cores."""
        if self._events:
            changes, file = self._events
            self._events = None
            self._loop.when_readable(changes.fileno(), None)
            changes.close()
            os.close(file)
        self._step_out()
        remove_linked(self._journal)

    def _step_out(self) -> None:
        if self._inside:
            self._outside.join()
            self._inside = False

    def _forget_last_member(self) -> None:
        """A group keeps its peak, and the charge for what was left in /dev/shm."""
        self.breach()
        left_too_much = self._memory_limit and (
            int(self._group.read("memory.current")) > self._memory_limit * _NEGLIGIBLE_PART_OF_LIMIT
        )
        if self._oom_kills or left_too_much:
            self.remove()
            self.create()

    def _hear_of_memory(self) -> None:
        assert self._events
        try:
            os.pread(self._events[1], 4096, 0)  # acknowledges the change
            outcome = self._new_oom_kill()
        except OSError:  # someone has removed the group, and would wake us for ever
            self._loop.when_readable(self._events[0].fileno(), None)
            return
        if outcome:
            self._on_oom_kill(outcome)

    def _new_oom_kill(self) -> Outcome | None:
        before, self._oom_kills = self._oom_kills, self._group.count("memory.events", "oom_kill")
        if self._oom_kills == before:
            return None
        peak = int(self._group.read("memory.peak")) if self._group.has("memory.peak") else None
        if self._memory_limit and self._group.count("memory.events", "oom"):
            return breaches.out_of_memory(self._host, peak, self._memory_limit)
        return breaches.host_out_of_memory(self._host, peak)

    def _new_refused_fork(self) -> Outcome | None:
        before = self._refused_forks
        with contextlib.suppress(FileNotFoundError):
            self._refused_forks = self._group.count("pids.events", "max")
        if self._refused_forks == before:
            return None
        return breaches.out_of_processes(self._host, self._process_limit)
