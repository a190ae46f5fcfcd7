"""The parent of each rank that an mpirun starts: binds it, and tells the job if it fails.

Both libraries signal a rank's whole process group, so nothing has to be passed on.
"""

import contextlib
import os
import shutil
import signal
import sys

from coreherd_node_agent import binding
from coreherd_node_agent.mpi import handover
from coreherd_node_agent.mpi.handover import call_first_host, give_up, variables_at_start
from coreherd_node_agent.openmp import uses_openmp
from coreherd_shared import keeper_calls


def _number(*names: str) -> int:
    return next((int(os.environ[name]) for name in names if name in os.environ), 0)


def main() -> None:
    argv = sys.argv[1:]
    # Both libraries also look in the present folder.
    program = shutil.which(argv[0]) or shutil.which(argv[0], path=".") or argv[0]
    try:
        keeper = call_first_host(
            type="seat",
            step=_number(keeper_calls.STEP),
            host=os.environ.get(keeper_calls.REMOTE_HOST),
            local_rank=_number("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"),
            rank=_number("OMPI_COMM_WORLD_RANK", "PMI_RANK"),
            size=_number("OMPI_COMM_WORLD_SIZE", "PMI_SIZE"),
            uses_openmp=uses_openmp(program),
            cpus=sorted(os.sched_getaffinity(0)),
            environment=variables_at_start(),
        )
        seat = keeper.receive()
        if seat["cpus"]:
            binding.bind_cpus(seat["cpus"])
            binding.bind_memory(**seat["memory"])
    except OSError as error:
        give_up(f"cannot place {argv[0]}: {error}")
    code = handover.exit_code_of(handover.start([program, *argv[1:]], seat["environment"]))
    # One that mpirun itself is ending is not the cause.
    if code and handover.ENDING.isdisjoint(signal.sigpending()):
        with contextlib.suppress(OSError):
            keeper.send(code)
            keeper.receive()
    handover.end_like(code)


if __name__ == "__main__":
    main()
