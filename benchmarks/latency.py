"""Submit to start: from just before the submission until the task has read the clock."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence

# Lets the last job's bookkeeping end, so that each sample meets an idle cluster.
_SETTLE_SECONDS = 0.02


def median_latency_ms(
    submit: Callable[[Sequence[str], str], object], finish: Callable[[], object], samples: int
) -> float:
    """`submit` takes a command and its output file. That is a pipe, so nothing is polled."""
    found = []
    with tempfile.TemporaryDirectory() as folder:
        os.mkfifo(path := f"{folder}/clock")
        with open(path, "rb+", buffering=0) as pipe:
            for _ in range(samples):
                time.sleep(_SETTLE_SECONDS)
                began = time.time()
                submit(["/bin/date", "+%s.%N"], path)
                found.append(1000 * (float(pipe.read(100)) - began))
                finish()
    return statistics.median(found)
