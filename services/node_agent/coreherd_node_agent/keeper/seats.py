"""The place of a rank that an mpirun has started."""

import json
from collections.abc import Mapping

from msgspec import structs

from coreherd_node_agent.keeper import environment
from coreherd_node_agent.keeper.gpu_variables import GPU_VARIABLES, gpu_variables
from coreherd_node_agent.keeper.tasks import Task, all_cpus, memory_for
from coreherd_shared import keeper_calls
from coreherd_shared.assignments import Assignment
from coreherd_shared.steps import TakeSeat


def seat_for(step: Assignment, call: TakeSeat, binds: bool, pipes: Mapping[str, str]) -> Task:
    """`step` has the share of the rank's host. Ranks past those planned double up.

    `pipes` are the first host's. Another host's come with the call.
    """
    share = step.share
    cpus = share.cpus[call.local_rank % len(share.cpus)]
    # `--bind none` leaves the library's own binding, as long as that is inside the job.
    if step.request.bind == "none" and set(call.cpus) <= set(all_cpus(share)):
        cpus = call.cpus
    numbered = structs.replace(share, first_rank=call.rank - call.local_rank, size=call.size)
    users = environment.without(call.environment, (*environment.THREAD_VARIABLES, *GPU_VARIABLES))
    ours = environment.identity(structs.replace(step, share=numbered), call.local_rank, cpus)
    ours |= environment.thread_counts(step, users)
    if call.host:
        pipes = json.loads(call.environment.get(keeper_calls.REMOTE_PIPES, "{}"))
    ours |= gpu_variables(step, call.local_rank % len(share.cpus), pipes)
    if binds:
        ours |= environment.thread_pinning(step, cpus, users, call.uses_openmp)
    return Task(cpus if binds else (), memory_for(step, cpus), environment.with_ours(users, ours))
