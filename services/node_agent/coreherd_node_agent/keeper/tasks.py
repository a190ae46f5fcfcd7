"""What each process that a keeper starts is to run, see and be bound to."""

import os
from collections.abc import Mapping, Sequence

from msgspec import Struct

from coreherd_node_agent.keeper import environment, shell
from coreherd_node_agent.keeper.gpu_variables import gpu_variables
from coreherd_node_agent.keeper.processes import MARKER
from coreherd_node_agent.keeper.scratch import Scratch
from coreherd_node_agent.mpi import settings
from coreherd_node_agent.openmp import uses_openmp
from coreherd_shared.assignments import Assignment
from coreherd_shared.jobs import MemoryPolicy, Share
from coreherd_shared.steps import WHOLE_JOB


class Memory(Struct, frozen=True):
    policy: MemoryPolicy = "none"
    nodes: tuple[int, ...] = ()
    required: bool = False


class Task(Struct, frozen=True):
    cpus: tuple[int, ...]
    memory: Memory
    environment: Mapping[str, str]


class Program(Struct, frozen=True):
    path: str
    argv: Sequence[str]
    tasks: Sequence[Task]  # one for each of `ranks_here`


def ranks_here(assignment: Assignment) -> range:
    """A script runs once, on the first host."""
    share = assignment.share
    count = int(share.first_rank == 0) if assignment.spec.batch else len(share.cpus)
    return range(share.first_rank, share.first_rank + count)


def all_cpus(share: Share) -> tuple[int, ...]:
    """Those that the job uses on the host, with any cores that it holds besides."""
    held = (cpu for core in share.cores for cpu in core.cpus[: share.smt])
    return tuple(sorted({*held, *(cpu for cpus in share.cpus for cpu in cpus)}))


def memory_for(assignment: Assignment, cpus: Sequence[int]) -> Memory:
    asked = assignment.request.membind
    cores = assignment.share.cores
    if asked != "interleave":
        cores = tuple(core for core in cores if not set(core.cpus).isdisjoint(cpus))
    nodes = tuple(sorted({core.numa for core in cores if core.numa is not None}))
    policy = asked or "preferred"
    # With no policy the kernel prefers the node of whichever CPU first touches a page.
    if not nodes or policy == "none" or (policy == "preferred" and len(nodes) > 1):
        return Memory()
    return Memory(policy, nodes, required=asked is not None)


def plan_program(
    assignment: Assignment, scratch: Scratch, address: str, bind: bool, pipes: Mapping[str, str]
) -> Program:
    """In the job's folder. Raises StartError."""
    spec, share = assignment.spec, assignment.share
    users = environment.users_own(assignment.environment)
    argv = list(spec.command)
    if assignment.script:
        copy = scratch.write(f"script/{os.path.basename(argv[0])}", assignment.script)
        argv = [*shell.interpreter_of(assignment.script), copy, *argv[1:]]
    path = shell.find_program(argv[0], users)
    common = environment.thread_counts(assignment, users)
    if spec.style.mpi != "none":
        common |= settings.KEEP_THE_MASK | (settings.IGNORE_SLURM if spec.style.slurm else {})
        # A lone task with several CPUs may well be a script that calls mpirun.
        if assignment.placement and (spec.batch or (share.size == 1 and len(share.cpus[0]) > 1)):
            shares = assignment.placement.shares
            common |= settings.for_mpirun(scratch, WHOLE_JOB, shares, address, bind)
            if shims := settings.write_shims(scratch, users):
                users["PATH"] = f"{shims}:{users['PATH']}"
                common[environment.SHIMS] = shims
    openmp = assignment.request.threads > 1 and uses_openmp(path)
    tasks = []
    for local_rank, cpus in enumerate([all_cpus(share)] if spec.batch else share.cpus):
        ours = common | environment.identity(assignment, local_rank, cpus)
        ours |= gpu_variables(assignment, None if spec.batch else local_rank, pipes)
        if bind and not spec.batch:
            ours |= environment.thread_pinning(assignment, cpus, users, openmp)
        tasks.append(Task(cpus, memory_for(assignment, cpus), environment.with_ours(users, ours)))
    return Program(path, argv, tasks)


def helper_program(assignment: Assignment, variables: Mapping[str, str]) -> Program:
    """One of an MPI library's own processes, which may use all that the job has here."""
    argv = assignment.spec.command
    marked = {**variables, MARKER: environment.marker_of(assignment)}
    return Program(argv[0], argv, [Task(all_cpus(assignment.share), Memory(), marked)])
