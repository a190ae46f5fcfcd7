"""What the daemons cost while there is no job."""

import time
from collections.abc import Iterator

from benchmarks import clusters
from benchmarks.figures import RUNS, Figure
from benchmarks.meters import cpu_seconds, memory

_SECONDS = 10


def measure() -> Iterator[Figure]:
    with clusters.personal() as cluster:
        shares = {kind: list[float]() for kind in cluster.pids}
        for _ in range(RUNS):
            before = {kind: cpu_seconds([pid]) for kind, pid in cluster.pids.items()}
            time.sleep(_SECONDS)
            for kind, pid in cluster.pids.items():
                shares[kind].append(100 * (cpu_seconds([pid]) - before[kind]) / _SECONDS)
        for kind, found in shares.items():
            yield Figure(f"% of a core: {kind}", found, most=0.5)
        yield Figure("The agent's memory, MB", [memory(cluster.pids["agent"])], most=60)
