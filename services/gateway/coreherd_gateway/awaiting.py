"""Waits for a job to end, on behalf of a client."""

import math
import os
import select
import time
from collections.abc import Callable, Mapping

from coreherd_gateway.job_views import has_ended, job_info
from coreherd_gateway.visit import Visit
from coreherd_shared.errors import ClusterUnavailableError
from coreherd_shared.jobids import parse_job_id
from coreherd_shared.views import JobInfo

_RECHECK_SECONDS = 10


def await_end(
    visit: Visit, job: str, timeout: float | None, chores: Mapping[int, Callable[[], None]] = {}
) -> JobInfo:
    """Answers at the timeout too. A chore is done whenever its descriptor is readable."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    with visit.endings.bell(parse_job_id(job)[0]) as bell:
        events = select.poll()
        for descriptor in (bell, visit.client.fileno(), visit.closing.fileno(), *chores):
            events.register(descriptor, select.POLLIN)
        while True:
            last_read = visit.closing.begun
            with visit.allowance.working:
                record, index, _ = visit.find(job)
                left = deadline - time.monotonic()
                if has_ended(record, index) or not left > 0:
                    private = not (visit.owns(record) or visit.is_administrator)
                    return job_info(record, index, None, brief=False, private=private)
            if last_read:
                raise ClusterUnavailableError(f"the gateway stopped before job {job} ended")
            while ready := dict(events.poll(1000 * min(left, _RECHECK_SECONDS))):
                if visit.client.fileno() in ready:
                    raise ConnectionResetError("the client has gone")
                for descriptor in ready.keys() & chores.keys():
                    chores[descriptor]()
                if bell in ready:
                    os.eventfd_read(bell)
                if ready.keys() - chores.keys():
                    break
