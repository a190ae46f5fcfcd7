"""The variables that a task gets besides its owner's own."""

import os
import zlib
from collections.abc import Collection, Mapping, Sequence

from coreherd_node_agent.keeper.processes import MARKER, SPAWN
from coreherd_shared import keeper_calls, slurm
from coreherd_shared.assignments import Assignment
from coreherd_shared.idsets import format_idset
from coreherd_shared.jobs import Share

SHIMS = "COREHERD_SHIMS"
# Lists what we set under others' names, so that a step or a job started from here can tell those
# variables from the user's own.
_SET = "COREHERD_SET"
_OF_ONE_TASK = {
    *(f"COREHERD_{name}" for name in ("JOB_ID", "INDEX", "RANK", "SIZE", "LOCAL_RANK")),
    *(f"COREHERD_{name}" for name in ("HOST", "THREADS", "CPUS")),
    *(keeper_calls.KEEPER, keeper_calls.TOKEN, keeper_calls.STEP, keeper_calls.REMOTE_HOST),
    *(keeper_calls.REMOTE_PIPES, MARKER, SPAWN, SHIMS, _SET),
}
_THREAD_COUNTS = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"),
    *("BLIS_NUM_THREADS", "NUMEXPR_NUM_THREADS"),
)
_PINNING = ("OMP_PLACES", "OMP_PROC_BIND", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
THREAD_VARIABLES = (*_THREAD_COUNTS, *_PINNING)


def _stamp(name: str, value: str) -> str:
    return f"{name}:{zlib.crc32(os.fsencode(value)):x}"


def with_ours(environment: Mapping[str, str], ours: Mapping[str, str]) -> dict[str, str]:
    stamps = [_stamp(name, value) for name, value in ours.items() if name not in _OF_ONE_TASK]
    if not stamps:
        return {**environment, **ours}
    return {**environment, **ours, _SET: " ".join([*environment.get(_SET, "").split(), *stamps])}


def without(environment: Mapping[str, str], names: Collection[str]) -> dict[str, str]:
    """Leaves out those of `names` that still have the value we gave them."""
    stamps = set(environment.get(_SET, "").split())
    return {
        name: value
        for name, value in environment.items()
        if not (stamps and name in names and _stamp(name, value) in stamps)
    }


def users_own(environment: Mapping[str, str]) -> dict[str, str]:
    own = without(environment, environment)
    if SHIMS in own and "PATH" in own:
        own["PATH"] = ":".join(each for each in own["PATH"].split(":") if each != own[SHIMS])
    return {name: value for name, value in own.items() if name not in _OF_ONE_TASK}


def marker_of(assignment: Assignment) -> str:
    return f"{assignment.share.host}/{assignment.id}"


def identity(assignment: Assignment, local_rank: int, cpus: Collection[int]) -> dict[str, str]:
    share = assignment.share
    for_slurm = slurm.task_variables(share.first_rank + local_rank, local_rank)
    return {
        **(for_slurm if assignment.spec.style.slurm else {}),
        "COREHERD_JOB_ID": str(assignment.job),
        "COREHERD_RANK": str(share.first_rank + local_rank),
        "COREHERD_SIZE": str(share.size),
        "COREHERD_LOCAL_RANK": str(local_rank),
        "COREHERD_HOST": share.host,
        "COREHERD_THREADS": str(assignment.request.threads),
        "COREHERD_CPUS": format_idset(cpus),
        MARKER: marker_of(assignment),
    }


def thread_counts(assignment: Assignment, users: Mapping[str, str]) -> dict[str, str]:
    # The libraries all fall back on OMP_NUM_THREADS, so ours would override a user's.
    if not assignment.spec.style.thread_variables or "OMP_NUM_THREADS" in users:
        return {}
    return {name: str(assignment.request.threads) for name in _THREAD_COUNTS if name not in users}


def thread_pinning(
    assignment: Assignment, cpus: Sequence[int], users: Mapping[str, str], uses_openmp: bool
) -> dict[str, str]:
    """A runtime that finds these pins the thread that loads it, and all that this starts later.

    In a Python program that would be every child process, so `auto` spares all but programs that
    are themselves built with OpenMP.
    """
    request, wish = assignment.request, assignment.spec.style.pin_threads
    suits = uses_openmp and request.threads > 1 and request.bind in (None, "thread", "core")
    if wish == "off" or (wish == "auto" and not suits) or any(name in users for name in _PINNING):
        return {}
    places = [
        _place(assignment.share, cpu, request.bind == "core") for cpu in cpus[: request.threads]
    ]
    return {"OMP_PLACES": ",".join(places), "OMP_PROC_BIND": "close"}


def _place(share: Share, cpu: int, whole_core: bool) -> str:
    cpus = next(core.cpus for core in share.cores if cpu in core.cpus) if whole_core else [cpu]
    return "{" + ",".join(map(str, cpus)) + "}"
