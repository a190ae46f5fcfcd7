"""What a client may ask about jobs."""

import os
import select
import threading
import time
from functools import cache

from msgspec import structs

from coreherd_gateway import planning
from coreherd_gateway.closing import Closing
from coreherd_gateway.endings import Endings
from coreherd_gateway.job_views import job_info
from coreherd_gateway.live_cluster import LiveCluster
from coreherd_gateway.sightings import with_sightings
from coreherd_gateway.streams import Streams
from coreherd_gateway.submission import Caller, JobOrder, build_submission
from coreherd_shared import wire
from coreherd_shared.errors import (
    ClusterUnavailableError,
    InvalidRequestError,
    JobRefusedError,
    UnknownJobError,
)
from coreherd_shared.jobids import parse_job_id
from coreherd_shared.jobs import Request, StreamAddress
from coreherd_shared.logs import log
from coreherd_shared.steps import Access
from coreherd_shared.store import jobs
from coreherd_shared.store.connection import Store
from coreherd_shared.views import JobInfo

_MOST_LISTED = 100_000
_RECHECK_SECONDS = 10


class JobCalls:
    """Made for one connection."""

    def __init__(
        self,
        store: Store,
        live: LiveCluster,
        endings: Endings,
        streams: Streams,
        closing: Closing,
        caller: Caller,
        client: wire.Channel,
    ) -> None:
        self._store = store
        self._live = live
        self._endings = endings
        self._streams = streams
        self._closing = closing
        self._caller = caller
        self._client = client

    def submit(self, order: JobOrder) -> int:
        return self._submit(order, None)[0]

    def run(self, order: JobOrder) -> JobInfo:
        """Before the reply come {"job": id, "repeated": bool}, and {"stream": None} with each
        keeper's socket.
        """
        sending = threading.Lock()
        met = threading.Event()

        def hand_over(descriptor: int) -> None:
            with sending:
                self._client.send_descriptor({"stream": None}, descriptor)
            met.set()

        with self._streams.expect(hand_over) as address:
            job, is_new = self._submit(order, address)
            try:
                with sending:
                    self._client.send({"job": job, "repeated": not is_new})
                return self.wait(str(job), None)
            except ConnectionError:
                if is_new:
                    jobs.cancel(self._store, job, None, "its `coreherd run` went away")
                raise
            except ClusterUnavailableError:
                # Keepers yet to start could never reach the client; those that have, go on.
                if is_new and (not met.is_set() or self._read(str(job))[0].waiting):
                    jobs.cancel(self._store, job, None, "the gateway stopped while it waited")
                return self.wait(str(job), None)

    def show(self, job: str) -> JobInfo:
        record, index = self._read(job)
        info = job_info(record, index, self._why_waiting, brief=False)
        live = _running_allocation(record, index)
        return structs.replace(info, tasks=with_sightings(info.tasks, live)) if live else info

    def access(self, job: str) -> Access:
        """Where to start a step in a running job."""
        record, index = self._read(job)
        if record.spec.array and index is None:
            raise InvalidRequestError(f"job {job} is an array; name a member, as {job}.INDEX")
        if not (live := _running_allocation(record, index)) or not live.addresses[0]:
            raise InvalidRequestError(f"job {job} is not running")
        return Access(live.addresses[0], live.token)

    def list_jobs(self, include_ended: bool, limit: int) -> list[JobInfo]:
        if not 0 < limit <= _MOST_LISTED:
            raise InvalidRequestError(f"--limit must be between 1 and {_MOST_LISTED:,}")
        why_waiting = cache(self._why_waiting)
        ids = jobs.list_jobs(self._store, include_ended, limit)
        records = (jobs.read_job(self._store, job) for job in ids)
        return [job_info(record, None, why_waiting, brief=True) for record in records if record]

    def wait(self, job: str, timeout: float | None) -> JobInfo:
        """Answers when the job has ended, or else at the timeout."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        with self._endings.bell(parse_job_id(job)[0]) as bell:
            events = select.poll()
            events.register(bell, select.POLLIN)
            events.register(self._client, select.POLLIN)
            events.register(self._closing, select.POLLIN)
            while True:
                last_read = self._closing.begun
                info = job_info(*self._read(job), lambda _: [], brief=False)
                left = deadline - time.monotonic()
                if info.ended is not None or left <= 0:
                    return info
                if last_read:
                    raise ClusterUnavailableError(f"the gateway stopped before job {job} ended")
                ready = dict(events.poll(1000 * min(left, _RECHECK_SECONDS)))
                if self._client.fileno() in ready:
                    raise ConnectionResetError("the client has gone")
                if bell in ready:
                    os.eventfd_read(bell)

    def cancel(self, job: str) -> bool:
        record, index = self._read(job)
        array = record.spec.array
        position = array.position_of(index) if array and index is not None else None
        log.info("cancel requested", job=record.id, index=index)
        return jobs.cancel(self._store, record.id, position, "cancelled by its owner")

    def _submit(self, order: JobOrder, stream: StreamAddress | None) -> tuple[int, bool]:
        submission = build_submission(order, self._caller, stream)
        # The first job stands even if the cluster has since changed so as to refuse it.
        if not (submission.key_is_users and jobs.was_submitted(self._store, submission)):
            self._admit(submission.request)
        receipt, job = jobs.submit(self._store, submission)
        if receipt == "conflict":
            raise InvalidRequestError(
                f"--key {submission.key!r} was used for job {job}, a different submission; "
                "choose another key"
            )
        log.info("submitted", job=job, repeated=receipt == "repeated")
        return job, receipt == "new"

    def _admit(self, request: Request) -> None:
        with self._live.current() as cluster:
            planning.check_names(request, cluster)
            reasons = planning.refusals(request, cluster)
        if reasons:
            raise JobRefusedError("\n".join(["the job could never run here:", *reasons]))

    def _read(self, name: str) -> tuple[jobs.JobRecord, int | None]:
        job, index = parse_job_id(name)
        record = jobs.read_job(self._store, job)
        if record and index is not None:
            array = record.spec.array
            if not array or (position := array.position_of(index)) is None:
                members = f"its members are {array}" if array else "it is not an array"
                raise UnknownJobError(f"job {job} has no member {index}; {members}")
            record = jobs.read_job(self._store, job, position)
        if not record:
            raise UnknownJobError(f"there is no job {job}; `coreherd jobs --all` lists them")
        return record, index

    def _why_waiting(self, request: Request) -> list[str]:
        with self._live.current() as cluster:
            return planning.waiting_reasons(request, cluster)


def _running_allocation(record: jobs.JobRecord, index: int | None) -> jobs.LiveAllocation | None:
    array = record.spec.array
    position = array.position_of(index) if array and index is not None else 0
    if array and index is None:
        return None
    return next((each for each in record.allocations if each.running == position), None)
