"""What an mpirun calls instead of ssh: `remote [OPTION...] HOST WORD...`."""

import itertools
import os
import re
import signal
import sys
from typing import Any

from coreherd_node_agent.mpi.handover import call_first_host, give_up, variables_at_start
from coreherd_shared import keeper_calls, wire
from coreherd_shared.own_shell import describe_shell
from coreherd_shared.pump import Pump


def _start(host: str, words: list[str]) -> int:
    address = call_first_host(type="locate", host=host.lower()).receive()
    if address is None:
        raise OSError("it is not one of the job's hosts")
    # Hydra has its daemon call back by a name that only we need to resolve, or by `localhost`.
    first_host = os.environ[keeper_calls.KEEPER].rpartition(":")[0]
    command = re.sub(r"(?<=--control-port )\S+(?=:\d+)", first_host, " ".join(words))
    call = describe_shell() | {"type": "remote", "command": command}
    call["environment"] = variables_at_start()
    statuses = []

    def hear(_keeper: wire.Channel, event: str, value: Any) -> None:
        if event == "ended":
            statuses.append(value.get("exit_code", 1))

    pump = Pump([None, 1, 2], hear)
    pump.add(keeper_calls.call_keeper(address, os.environ[keeper_calls.TOKEN], call))
    while pump.keepers:
        pump.turn()
    if not statuses:
        raise OSError("the connection was lost")
    return int(statuses[0])


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    mpirun = os.getppid()
    host, *words = itertools.dropwhile(lambda word: word.startswith("-"), sys.argv[1:])
    try:
        sys.exit(_start(host, words))
    except OSError as error:
        if os.getppid() == mpirun:  # Hydra would wait for its daemon for ever
            os.kill(mpirun, signal.SIGTERM)
        give_up(f"cannot run MPI's daemon on {host}: {error}")
