"""Waiting jobs, grouped by shape: the matcher's answers, and the allocator's passes."""

from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

from coreherd_shared.codec import pack, unpack
from coreherd_shared.jobs import Match, Request
from coreherd_shared.store import keys
from coreherd_shared.store.connection import Store

LEASE_SECONDS = 2


class Head(Struct, frozen=True):
    """A shape's oldest job."""

    job: int
    waiting: int
    allocations: int
    pace: int  # microseconds that a member took lately; 0 if none has ended


class Shape(Struct, frozen=True):
    id: str
    config: int  # the version that `matches` holds for
    request: Request
    matches: tuple[Match, ...]


def unmatched_shapes(store: Store) -> list[str]:
    return [shape.decode() for shape in store.redis.smembers(keys.UNMATCHED_SHAPES)]


def read_request(store: Store, shape: str) -> Request | None:
    stored = store.redis.hget(keys.SHAPE % shape, "request")
    return unpack(stored, Request) if stored else None


def record_matches(
    store: Store, shape: str, config: int, matches: list[Match], pools: Iterable[str]
) -> None:
    store.run("match", shape=shape, config=config, matches=pack(matches), pools=sorted(pools))


def begin_pass(store: Store, pool: str, holder: str | None) -> list[tuple[Shape, Head]]:
    """Empty if nothing waits or the lease is another's. With no `holder`, takes no lease."""
    waiting = store.run("begin_pass", pool=pool, holder=holder, lease_ms=LEASE_SECONDS * 1000)
    return [(_shape(*shape), Head(*map(int, head))) for *shape, head in waiting]


def end_pass(store: Store, pool: str, holder: str | None, again: bool) -> None:
    store.run("end_pass", pool=pool, holder=holder, again=again)


@lru_cache(maxsize=4096)
def _shape(shape: bytes, config: bytes, request: bytes, matches: bytes) -> Shape:
    return Shape(
        shape.decode(), int(config), unpack(request, Request), unpack(matches, tuple[Match, ...])
    )
