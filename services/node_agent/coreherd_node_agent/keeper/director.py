"""The keeper of a job's first host: hands CPUs to steps, and holds their worlds."""

import itertools
import os
from collections.abc import Callable, Mapping
from functools import partial

from msgspec import structs

from coreherd_node_agent.keeper.environment import users_own
from coreherd_node_agent.keeper.group import Group, task_failure
from coreherd_node_agent.keeper.peer import Peer
from coreherd_node_agent.keeper.premises import Premises
from coreherd_node_agent.keeper.seats import seat_for
from coreherd_node_agent.keeper.shell import StartError
from coreherd_node_agent.keeper.side_groups import SideGroups
from coreherd_node_agent.keeper.step_placement import StepPlacement, place_step
from coreherd_node_agent.keeper.stream import Stream
from coreherd_node_agent.keeper.world import World
from coreherd_node_agent.mpi import settings
from coreherd_shared import keeper_calls, slurm
from coreherd_shared.codec import to_plain
from coreherd_shared.jobs import JobSpec, Outcome
from coreherd_shared.steps import WHOLE_JOB, Begin, Join, Locate, StandIn, StepPlan, TakeSeat

_QUIET_WAIT_SECONDS = 2


class Director:
    def __init__(self, premises: Premises, side_groups: SideGroups) -> None:
        job = premises.assignment
        assert job.placement
        self._premises = premises
        self._side_groups = side_groups
        self._shares = job.placement.shares
        self._ids = itertools.count(WHOLE_JOB + 1)
        self._steps = {WHOLE_JOB: StepPlacement(job.request, self._shares, frozenset())}
        self._waiting: dict[Stream, Begin] = {}
        self._worlds: dict[int, World] = {}
        self._mpiruns: dict[int, Group] = {}
        self._shims: dict[int, Stream] = {}

    def form_world(
        self,
        step: int,
        spec: JobSpec,
        environment: Mapping[str, str],
        error_output: int,
        on_failure: Callable[[Outcome], None],
    ) -> None:
        """Raises StartError."""
        premises, shares = self._premises, self._steps[step].shares
        users = users_own(environment)
        mpirun = settings.find_open_mpi(spec.style.mpi, users)
        world = self._worlds[step] = World(shares, mpirun is not None, on_failure)
        if mpirun:
            variables = users | self._variables_for_mpirun(step)
            command, variables = settings.for_stand_ins(mpirun, shares, premises.scratch, variables)
            self._mpiruns[step] = self._side_groups.start_mpirun(
                spec, command, variables, error_output, world.mpirun_ended
            )

    def answer(self, peer: Peer, call: Begin | Locate | Join | StandIn | TakeSeat) -> None:
        if isinstance(call, Begin):
            self._begin(peer, call)
        elif isinstance(call, Locate):
            peer.send(self._addresses().get(call.host))
        elif isinstance(call, TakeSeat):
            peer.on_message = partial(self._note_failed_rank, peer, call)
            peer.send(to_plain(self._seat(call)))
        elif call.step not in self._worlds:
            peer.close()
        elif isinstance(call, StandIn):
            self._worlds[call.step].stand_in(peer, call.rank, call.variables)
        elif call.rank is None:
            self._worlds[call.step].hold(peer)
        else:
            self._worlds[call.step].join(peer, call.rank)

    def _addresses(self) -> dict[str, str]:
        hosts = (share.host for share in self._shares)
        return dict(zip(hosts, self._premises.addresses, strict=True))

    def _variables_for_mpirun(self, step: int) -> dict[str, str]:
        premises, shares = self._premises, self._steps[step].shares
        first_host = self._shares[0].host
        found = settings.for_mpirun(
            premises.scratch, step, shares, premises.address, premises.binds, first_host
        )
        return found | {keeper_calls.STEP: str(step)}

    def _variables_for_step(self, step: int, spec: JobSpec | None) -> dict[str, str]:
        job, placed = self._premises.assignment, self._steps[step]
        if not spec:
            return self._variables_for_mpirun(step)
        if not (job.placement and spec.style.slurm):
            return {}
        of_job = slurm.job_variables(job.spec, job.placement, job.job, self._premises.index)
        return of_job | slurm.step_variables(step, placed.shares, placed.request.threads)

    def _seat(self, call: TakeSeat) -> object:
        step = self._steps.get(call.step, self._steps[WHOLE_JOB])
        host = call.host or self._shares[0].host
        share = next(share for share in (*step.shares, *self._shares) if share.host == host)
        as_step = structs.replace(self._premises.assignment, request=step.request, share=share)
        return seat_for(as_step, call, self._premises.binds, self._premises.sharing.pipes)

    def _note_failed_rank(self, peer: Peer, call: TakeSeat, code: int) -> None:
        if shim := self._shims.pop(call.step, None):
            who = f"rank {call.rank} on {call.host or self._shares[0].host}"
            shim.announce("failure", task_failure(who, code))
        peer.send(None)

    def _begin(self, peer: Peer, call: Begin) -> None:
        def tell_why() -> None:
            if stream in self._waiting:
                stream.announce(
                    "waiting", "other steps hold what it needs; --overlap would share them"
                )

        stream = Stream(self._premises.loop, peer, True, lambda _reason: None)
        self._waiting[stream] = call
        self._premises.loop.after(_QUIET_WAIT_SECONDS, tell_why)
        self._start_what_fits()

    def _start_what_fits(self) -> None:
        for stream, call in list(self._waiting.items()):
            busy = {cpu for step in self._steps.values() for cpu in step.taken}
            busy_cards = {card for step in self._steps.values() for card in step.taken_cards}
            try:
                job = self._steps[WHOLE_JOB].request
                placed = place_step(call.wanted, job, self._shares, busy, busy_cards)
                if placed and not stream.peer.closed:
                    self._start(stream, call, placed)
            except (ValueError, StartError) as error:
                stream.announce("refused", str(error))
            else:
                if not (placed or stream.peer.closed):
                    continue
            del self._waiting[stream]

    def _start(self, stream: Stream, call: Begin, placed: StepPlacement) -> None:
        if not call.spec:  # an mpirun starts this host's ranks by itself, past any `Group`
            self._premises.sharing.prove()
        step = next(self._ids)
        self._steps[step] = placed
        stream.peer.on_loss.append(partial(self._release, step, stream))
        shares = placed.shares
        if call.spec and shares[0].size > 1 and call.spec.style.mpi != "none":
            error_output = stream.output_pipe(2)
            try:
                fail = partial(stream.announce, "failure")
                self.form_world(step, call.spec, call.environment, error_output, fail)
            finally:
                os.close(error_output)
        if not call.spec:
            self._shims[step] = stream
        addresses = self._addresses()
        plan = StepPlan(
            step=step,
            job=self._premises.assignment.job,
            index=self._premises.index,
            request=placed.request,
            shares=shares,
            addresses=tuple(addresses[share.host] for share in shares),
            variables=self._variables_for_step(step, call.spec),
        )
        stream.announce("plan", plan)

    def _release(self, step: int, stream: Stream) -> None:
        del self._steps[step]
        self._shims.pop(step, None)
        stream.drain()
        if world := self._worlds.pop(step, None):
            world.close()
        if mpirun := self._mpiruns.pop(step, None):
            mpirun.cancel("its step has ended")
        self._start_what_fits()
