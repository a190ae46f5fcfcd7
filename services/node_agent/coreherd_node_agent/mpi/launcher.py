"""The shim that a script finds as mpirun: holds CPUs for the step, then becomes the real one."""

import os
import shutil
import sys

from coreherd_node_agent.mpi.command_line import is_open_mpi, read_command_line
from coreherd_node_agent.mpi.handover import become, call_first_host, give_up, variables_at_start
from coreherd_shared import keeper_calls

_WRAPPER = [sys.executable, "-EP", "-m", "coreherd_node_agent.mpi.rank"]


def _hold_cpus(ranks: int | None) -> dict[str, str]:
    """They are held until the connection closes, which is when mpirun exits."""
    wanted = {
        "request": {"min_tasks": ranks or 1, "max_tasks": ranks or 1},
        "names_tasks": ranks is not None,
        "overlap": keeper_calls.STEP in os.environ,
    }
    keeper = call_first_host(type="begin", wanted=wanted)
    while True:
        event, value = keeper.receive()
        if event == "plan":
            os.set_inheritable(keeper.socket.detach(), True)
            return dict(value["variables"])
        if event == "refused":
            give_up(value)
        print("coreherd: mpirun is waiting for other steps to free their CPUs", file=sys.stderr)


def main() -> None:
    shims, name = os.path.split(sys.argv[0])
    words, environment = sys.argv[1:], variables_at_start()
    elsewhere = (each for each in os.get_exec_path() if each != shims)
    real = shutil.which(name, path=os.pathsep.join(elsewhere))
    if not real:
        give_up(f"{name} is no longer on PATH")
    line = read_command_line(words)
    if line.programs and not line.own_layout:
        try:
            environment |= _hold_cpus(line.ranks)
        except OSError as error:
            give_up(f"cannot reach the job's keeper: {error}")
    # Open MPI has a variable for the wrapper. After an option that we do not know, what we take
    # for the program may be that option's value.
    if not is_open_mpi(real):
        for at in reversed(line.programs):
            if shutil.which(words[at]) or shutil.which(words[at], path="."):
                words[at:at] = _WRAPPER
    become([real, *words], environment)
