"""All that an agent does in Redis. Every key it reaches is its own host's."""

from collections.abc import Mapping

from coreherd_shared.assignments import Assignment, Goodbye, Hello, Orders, Progress
from coreherd_shared.codec import pack, unpack
from coreherd_shared.gpus import Reading
from coreherd_shared.jobs import JobSpec, Placement, Request, Share
from coreherd_shared.store import keys
from coreherd_shared.store.connection import Store

HEARTBEAT_SECONDS = 5
_SILENT_SECONDS = 4 * HEARTBEAT_SECONDS


def beat(
    store: Store, host: str, hello: Hello, first: bool, readings: Mapping[str, Reading] = {}
) -> bool:
    """True if the host has just (re)joined."""
    lifetime = _SILENT_SECONDS * 1000
    return bool(
        store.run(
            "heartbeat",
            host=host,
            hello=pack(hello),
            first=first,
            readings=pack(readings),
            lifetime_ms=lifetime,
        )
    )


def say_goodbye(store: Store, host: str) -> None:
    store.run("report", host=host, report=pack(Goodbye()), leaving=True)


def report(store: Store, host: str, progress: Progress) -> None:
    finished = progress.assignment if progress.done else None
    store.run("report", host=host, report=pack(progress), finished=finished)


def assigned(store: Store, host: str) -> set[str]:
    return {each.decode() for each in store.redis.smembers(keys.ASSIGNED % host)}


def read_assignment(store: Store, host: str, assignment: str) -> Assignment | None:
    found: dict[bytes, bytes] = store.redis.hgetall(keys.ASSIGNMENT % (host, assignment))
    if not found:
        return None
    cancelled = (name.partition(b":")[2] for name in found if name.startswith(b"cancel:"))
    return Assignment(
        id=assignment,
        job=int(found[b"job"]),
        spec=unpack(found[b"spec"], JobSpec),
        request=unpack(found[b"request"], Request),
        environment=unpack(found[b"environment"], dict[str, str]),
        script=found[b"script"],
        share=unpack(found[b"share"], Share),
        members=tuple(sorted(map(int, found[b"members"].split()))),
        incarnation=found[b"incarnation"].decode(),
        token=found.get(b"token", b"").decode(),
        placement=unpack(found[b"placement"], Placement) if b"placement" in found else None,
        orders=Orders(
            go=b"go" in found,
            addresses=tuple(found.get(b"go", b"").decode().split()),
            stop=found[b"stop"].decode() if b"stop" in found else None,
            cancelled=tuple(sorted(map(int, cancelled))),
        ),
    )
