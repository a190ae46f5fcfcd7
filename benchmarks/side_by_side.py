"""coreherd and its peers on the same work, in turns.

The peers listen on every interface, so they are run only in namespaces that have just loopback.
"""

import contextlib
import os
import pickle
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import RUNS, Figure, ratios
from benchmarks.latency import median_latency_ms
from benchmarks.meters import seconds_for
from benchmarks.peers.contender import HOST, Contender
from benchmarks.peers.gridengine import GridEngine
from benchmarks.peers.herd import Coreherd
from benchmarks.peers.hyperqueue import HyperQueue
from benchmarks.peers.slurm import Slurm

ARRAY = "Array of `/bin/true`, tasks a second"
SEPARATE = "200 separate jobs, jobs a second"
LATENCY = "Submit to start, ms"
COMMAND = "Submitting as a whole process, ms"
_XARGS, _PYTHON = "`xargs -P2`", "`python -c pass`"
_TRUE = ["/bin/true"]
_SEPARATE_JOBS = 200
_COMMANDS = 10
_SET_UP = f"""
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # with only 127.0.0.1, the resolver finds no address
for hidden in /run /sys/fs/cgroup; do mount -t tmpfs none $hidden; done
echo 127.0.0.1 {HOST} localhost >/run/hosts
mount --bind /run/hosts /etc/hosts
"$@"
"""

Samples = dict[tuple[str, str], list[float]]  # by work and contender


def measure() -> Iterator[Figure]:
    samples = _in_namespaces() if os.geteuid() == 0 and shutil.which("ip") else _race([Coreherd])
    ours, theirs = Coreherd.name, HyperQueue.name
    for work, other, least, most in (
        (ARRAY, _XARGS, 0.6, None),
        (ARRAY, theirs, 2, None),
        (SEPARATE, theirs, 1, None),
        (LATENCY, theirs, None, 1),
        (COMMAND, _PYTHON, None, 4),
    ):
        if (work, other) in samples:
            found = ratios(samples[work, ours], samples[work, other])
            yield Figure(f"{work.rpartition(',')[0]}: {ours} / {other}", found, least, most)
    for work in (ARRAY, SEPARATE, LATENCY, COMMAND):
        yield from (Figure(f"{work}: {who}", samples[work, who]) for w, who in samples if w == work)


def _in_namespaces() -> Samples:
    private = "--net", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child"
    inside = sys.executable, "-m", __name__
    output = subprocess.check_output(["unshare", *private, "sh", "-ec", _SET_UP, "sh", *inside])
    samples: Samples = pickle.loads(output)
    return samples


def _race(kinds: list[type[Contender]]) -> Samples:
    samples: Samples = defaultdict(list)
    with contextlib.ExitStack() as cleanup:
        contenders = []
        for kind in kinds:
            if not kind.is_installed():
                print(f"{kind.name}: not installed, so skipped", file=sys.stderr)
                continue
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            contenders.append(contender := kind(folder, cleanup))
            print(f"{kind.name}: version {contender.version()}", file=sys.stderr)
            _rate(contender, 1, 4)
        for _ in range(RUNS):
            samples[ARRAY, _XARGS].append(_xargs_rate())
            samples[COMMAND, _PYTHON].append(_python_ms())
            for contender in contenders:
                for work, value in _one_run(contender):
                    samples[work, contender.name].append(value)
    return dict(samples)


def _one_run(contender: Contender) -> Iterator[tuple[str, float]]:
    yield ARRAY, _rate(contender, 1, contender.members)
    yield SEPARATE, _rate(contender, _SEPARATE_JOBS, 1)
    yield (
        LATENCY,
        median_latency_ms(
            lambda command, output: contender.submit(command, output=output),
            contender.finish,
            contender.latency_samples,
            contender.timer_seconds,
        ),
    )
    if contender.submit_by_command(_TRUE):
        times = [seconds_for(lambda: contender.submit_by_command(_TRUE)) for _ in range(_COMMANDS)]
        yield COMMAND, 1000 * statistics.median(times)
        contender.finish()


def _rate(contender: Contender, jobs: int, members: int) -> float:
    def work() -> None:
        for _ in range(jobs):
            contender.submit(_TRUE, members)
        contender.finish()

    return jobs * members / seconds_for(work)


def _xargs_rate() -> float:
    command, lines = ["xargs", "-P2", "-n1", *_TRUE], b"x\n" * Contender.members
    return Contender.members / seconds_for(lambda: subprocess.run(command, input=lines, check=True))


def _python_ms() -> float:
    command = [sys.executable, "-c", "pass"]
    times = [seconds_for(lambda: subprocess.run(command, check=True)) for _ in range(_COMMANDS)]
    return 1000 * statistics.median(times)


if __name__ == "__main__":
    socket.sethostname(HOST)
    sys.stdout.buffer.write(pickle.dumps(_race([Coreherd, HyperQueue, Slurm, GridEngine])))
