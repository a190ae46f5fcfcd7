"""The shim that a script finds as mpirun: holds CPUs for the step while the real one runs.

When a rank fails, launchers give a status of their own choosing, and Hydra sometimes hangs. The
shim ends the launcher if need be, and exits with the status of the rank that failed first.
"""

import contextlib
import os
import select
import shutil
import signal
import sys

from coreherd_node_agent.mpi import handover
from coreherd_node_agent.mpi.command_line import is_open_mpi, our_program, read_command_line
from coreherd_node_agent.mpi.handover import call_first_host, give_up
from coreherd_shared import keeper_calls, wire
from coreherd_shared.pump import in_background

_PATIENCE_SECONDS = 5


def _hold_cpus(ranks: int | None) -> tuple[wire.Channel, dict[str, str]]:
    """They are held until the connection closes."""
    wanted = {
        "request": {"min_tasks": ranks or 1, "max_tasks": ranks or 1},
        "names_tasks": ranks is not None,
        "overlap": keeper_calls.STEP in os.environ,
    }
    keeper = call_first_host(type="begin", wanted=wanted)
    while True:
        event, value = keeper.receive()
        if event == "plan":
            return keeper, dict(value["variables"])
        if event == "refused":
            give_up(value)
        print("coreherd: mpirun is waiting for other steps to free their CPUs", file=sys.stderr)


def _pass_signals_to(pid: int) -> None:
    def pass_on(number: int, _frame: object) -> None:
        typed = number in (signal.SIGINT, signal.SIGQUIT) and os.isatty(0) and not in_background(0)
        if not typed:  # a terminal signals both of us
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    for number in handover.PASSED_ON:
        signal.signal(number, pass_on)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, handover.PASSED_ON)


def _first_failure(pid: int, keeper: wire.Channel) -> int | None:
    """Returns when the launcher has ended by itself, or been killed."""
    ended = os.pidfd_open(pid)
    if not (events := list(keeper.buffered())):
        if keeper.fileno() not in select.select([ended, keeper.fileno()], [], [])[0]:
            return None
        try:
            events = [keeper.receive()]
        except OSError:
            return None
    for number in (signal.SIGTERM, signal.SIGKILL):
        if not select.select([ended], [], [], _PATIENCE_SECONDS)[0]:
            os.kill(pid, number)
    failure = events[0][1]
    print(f"coreherd: {failure['reason']}", file=sys.stderr)
    return int(failure["exit_code"])


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    shims, name = os.path.split(sys.argv[0])
    words, environment = sys.argv[1:], handover.variables_at_start()
    elsewhere = (each for each in os.get_exec_path() if each != shims)
    real = shutil.which(name, path=os.pathsep.join(elsewhere))
    if not real:
        give_up(f"{name} is no longer on PATH")
    line = read_command_line(words)
    keeper = None
    if line.programs and not line.own_layout:
        try:
            keeper, variables = _hold_cpus(line.ranks)
        except OSError as error:
            give_up(f"cannot reach the job's keeper: {error}")
        environment |= variables
    # Open MPI has a variable for the wrapper. After an option that we do not know, what we take
    # for the program may be that option's value.
    if not is_open_mpi(real):
        for at in reversed(line.programs):
            if shutil.which(words[at]) or shutil.which(words[at], path="."):
                words[at:at] = our_program("rank")
    pid = handover.start([real, *words], environment)
    _pass_signals_to(pid)
    failure = _first_failure(pid, keeper) if keeper and not line.survives_failures else None
    code = handover.exit_code_of(pid)
    handover.end_like(failure or code)
