"""Submitting, reading and cancelling jobs."""

from typing import Literal

from msgspec import Struct

from coreherd_shared.codec import digest, pack, unpack
from coreherd_shared.jobs import EXIT_CANCELLED, JobSpec, Outcome, Placement, Request, Submission
from coreherd_shared.store import keys
from coreherd_shared.store.connection import Store, fields

# A key that the client made up only has to outlast its retries.
_RETRY_KEY_SECONDS = 3600

Receipt = Literal["new", "repeated", "conflict"]


class Result(Struct, frozen=True):
    outcome: Outcome
    ended: float


class LiveAllocation(Struct, frozen=True):
    hosts: list[str]
    running: int | None
    holds_member: bool
    token: str
    addresses: list[str]  # of each host's keeper; empty text until it has reported


class JobRecord(Struct, frozen=True):
    id: int
    spec: JobSpec
    request: Request
    state: str
    waiting: int
    ended_counts: dict[str, int]
    submitted: float
    started: float | None
    ended: float | None
    outcome: Outcome | None  # of the member that decides how the job ends
    deciding_position: int | None
    cancel: Outcome | None
    events: list[tuple[float, str]]
    allocations: list[LiveAllocation]
    result: Result | None  # of the member asked about
    placement: Placement | None  # that member's, or else the latest


def submit(store: Store, submission: Submission) -> tuple[Receipt, int]:
    spec = submission.spec
    request = pack(submission.request)
    blobs = {"environment": pack(submission.environment), "script": submission.script}
    marks = {"throttle": spec.array and spec.array.throttle, "batch": spec.batch}
    marks["mail"] = spec.mail is not None
    receipt, job = store.run(
        "submit",
        key=_stored_key(submission),
        key_seconds=None if submission.key_is_users else _RETRY_KEY_SECONDS,
        fingerprint=submission.fingerprint,
        spec=pack(spec),
        request=request,
        shape=digest(request),
        size=spec.array.size if spec.array else 1,
        marks={name: int(value) for name, value in marks.items() if value},
        blobs={
            name: {"digest": digest(data), "data": data} for name, data in blobs.items() if data
        },
    )
    return receipt.decode(), int(job)


def was_submitted(store: Store, submission: Submission) -> bool:
    return bool(store.redis.exists(keys.SUBMISSION % _stored_key(submission)))


def _stored_key(submission: Submission) -> str:
    return f"{submission.spec.uid}:{digest(pack(submission.key))}"


def cancel(store: Store, job: int, position: int | None, reason: str) -> bool:
    """False if it had already ended."""
    cancelled = store.run(
        "cancel",
        job=str(job),
        position=_text(position),
        reason=reason,
        outcome=pack(Outcome("cancelled", EXIT_CANCELLED, reason)),
    )
    return bool(cancelled)


def list_jobs(store: Store, include_ended: bool, limit: int) -> list[int]:
    """The oldest unfinished jobs, then as many of those that ended last as there is room for."""
    jobs = store.redis.zrange(keys.ACTIVE_JOBS, 0, limit - 1)
    if include_ended and len(jobs) < limit:
        jobs += store.redis.zrevrange(keys.ENDED_JOBS, 0, limit - len(jobs) - 1)
    return sorted(set(map(int, jobs)))


def read_job(store: Store, job: int, position: int | None = None) -> JobRecord | None:
    reply = store.run("read_job", job=str(job), position=_text(position))
    if not reply:
        return None
    flat, events, result, placement, live = reply
    found = fields(flat)
    started, ended = (found.get(name) for name in (b"started", b"ended"))
    outcome, cancelled = (found.get(name) for name in (b"outcome", b"cancel"))
    return JobRecord(
        id=job,
        spec=unpack(found[b"spec"], JobSpec),
        request=unpack(found[b"request"], Request),
        state=found[b"state"].decode(),
        waiting=int(found[b"waiting"]),
        ended_counts={
            name.decode().removeprefix("count:"): int(count)
            for name, count in found.items()
            if name.startswith(b"count:")
        },
        submitted=_seconds(found[b"submitted"]),
        started=_seconds(started) if started else None,
        ended=_seconds(ended) if ended else None,
        outcome=unpack(outcome, Outcome) if outcome else None,
        deciding_position=int(found[b"position"]) if found.get(b"position") else None,
        cancel=unpack(cancelled, Outcome) if cancelled else None,
        events=[_event(event) for event in events],
        allocations=[_live(*allocation) for allocation in live],
        result=_result(result) if result else None,
        placement=unpack(placement, Placement) if placement else None,
    )


def _live(
    hosts: bytes, running: bytes, holds: int, token: bytes, addresses: list[bytes]
) -> LiveAllocation:
    position = int(running) if running else None
    decoded = [address.decode() for address in addresses]
    return LiveAllocation(hosts.decode().split(), position, bool(holds), token.decode(), decoded)


def _text(position: int | None) -> str | None:
    return None if position is None else str(position)


def _seconds(milliseconds: bytes) -> float:
    return int(milliseconds) / 1000


def _event(stored: bytes) -> tuple[float, str]:
    time, what = stored.split(b" ", 1)
    return _seconds(time), what.decode()


def _result(stored: bytes) -> Result:
    time, _allocation, outcome = stored.split(b" ", 2)
    return Result(unpack(outcome, Outcome), _seconds(time))
