"""Submit to start: from just before the submission until the task has read the clock."""

import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence

# Lets the last job's bookkeeping end, so that each sample meets an idle cluster.
_SETTLE_SECONDS = 0.02


def median_latency_ms(
    submit: Callable[[Sequence[str], str], object],
    finish: Callable[[], object],
    samples: int,
    timer_seconds: float = 0,
) -> float:
    """`submit` takes a command and its output file. That is a pipe, so nothing is polled.

    A scheduler that acts on a timer is met at a random moment of it.
    """
    found = []
    with tempfile.TemporaryDirectory() as folder:
        os.mkfifo(path := f"{folder}/clock")
        with open(path, "rb+", buffering=0) as pipe:
            for _ in range(samples):
                time.sleep(_SETTLE_SECONDS + random.uniform(0, timer_seconds))
                began = time.time()
                submit(["/bin/date", "+%s.%N"], path)
                found.append(1000 * (float(pipe.read(100)) - began))
                finish()
    return statistics.median(found)
