"""The main loop of a service. Any of them may be killed at any moment, so none tidies up."""

import signal
from collections.abc import Callable

import dramatiq
import redis

from coreherd_shared.logs import log

SWEEP_SECONDS = 2
_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}


def hold_stop_signals() -> None:
    """Call before starting a thread, so that only `repeat_until_stopped` receives them."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)


def start_worker(broker: dramatiq.Broker) -> None:
    # More threads would only share one interpreter; to scale, start more processes.
    worker = dramatiq.Worker(broker, worker_threads=1)
    # A busy worker leaves the next message to an idle one.
    worker.queue_prefetch = 1
    worker.start()


def repeat_until_stopped(chore: Callable[[], None], seconds: float) -> None:
    log.info("started")
    while True:
        try:
            chore()
        except redis.RedisError as error:
            log.warning("Redis did not answer", error=str(error))
        if signal.sigtimedwait(_STOP_SIGNALS, seconds):
            log.info("stopping")
            return
