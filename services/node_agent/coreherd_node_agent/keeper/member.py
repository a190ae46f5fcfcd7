"""One run of a job on this host: its own tasks, and whatever they start beside them."""

from collections.abc import Callable
from functools import cached_property

from msgspec import structs

from coreherd_node_agent.keeper import processes
from coreherd_node_agent.keeper.director import Director
from coreherd_node_agent.keeper.group import Group, forms_world
from coreherd_node_agent.keeper.peer import Peer
from coreherd_node_agent.keeper.premises import Premises
from coreherd_node_agent.keeper.shell import StartError
from coreherd_node_agent.keeper.side_groups import SideGroups
from coreherd_node_agent.keeper.sightings import sight
from coreherd_node_agent.keeper.stream import Stream
from coreherd_shared import slurm
from coreherd_shared.codec import to_plain
from coreherd_shared.jobs import Outcome
from coreherd_shared.steps import WHOLE_JOB, Call, Inspect, RemoteStart, Spawn


class Member:
    def __init__(
        self,
        premises: Premises,
        position: int,
        stream: Stream | None,
        on_failure: Callable[[Outcome], None],
    ) -> None:
        array = premises.assignment.spec.array
        premises.index = array.index_at(position) if array else None
        self.position = position
        self.tasks = Group(premises, premises.assignment, stream)
        self.tasks.on_failure = on_failure
        self._premises = premises
        self._side_groups = SideGroups(premises)
        self.tasks.signal_steps = self._side_groups.signal_steps
        self._cpu_seconds = 0.0
        self._largest_process = 0

    @cached_property
    def _director(self) -> Director:
        return Director(self._premises, self._side_groups)

    def start(self) -> None:
        job = self._premises.assignment
        if forms_world(job) and self._premises.is_first_host:
            try:
                error_output = self.tasks.descriptors[0][2]
                self._director.form_world(
                    WHOLE_JOB, job.spec, job.environment, error_output, self.tasks.end
                )
            except StartError as error:
                self.tasks.fail_to_start(error)
        variables = {}
        if job.spec.style.slurm and job.placement:
            variables = slurm.job_variables(job.spec, job.placement, job.job, self._premises.index)
            variables |= slurm.host_variables(0, job.share)
        self.tasks.start(WHOLE_JOB, variables)

    def reap(self) -> None:
        for pid, code, usage in processes.reap():
            self._cpu_seconds += usage.ru_utime + usage.ru_stime
            self._largest_process = max(self._largest_process, usage.ru_maxrss * 1024)
            self.tasks.note_exit(pid, code)
            self._side_groups.note_exit(pid, code)

    def settle(self) -> bool:
        """After each turn of the loop. True once no process is left."""
        if self.tasks.outcome:
            self._side_groups.cancel_all("its job has ended")
        self._side_groups.finish_ended()
        return self.tasks.is_over

    def finish(self) -> Outcome | None:
        if not (outcome := self.tasks.finish()):
            return None
        # Without a cgroup the kernel knows only the largest process, taken to stand for each task.
        estimate = self._largest_process * len(self._premises.assignment.share.cpus)
        peak = self._premises.confinement.peak_memory() or estimate
        return structs.replace(outcome, cpu_seconds=self._cpu_seconds, peak_memory=peak)

    def answer(self, peer: Peer, call: Call) -> None:
        if isinstance(call, Inspect):
            peer.send(
                to_plain(sight(self._premises.assignment.share) if self._premises.binds else [])
            )
        elif self.tasks.outcome:
            peer.close()
        elif isinstance(call, Spawn):
            self._side_groups.spawn_step(peer, call)
        elif isinstance(call, RemoteStart):
            self._side_groups.start_remote(peer, call)
        elif self._premises.is_first_host:
            self._director.answer(peer, call)
        else:
            peer.close()
