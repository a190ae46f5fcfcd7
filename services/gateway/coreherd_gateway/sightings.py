"""Asks a running job's keepers where its tasks really are."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import msgpack
from msgspec import structs

from coreherd_shared.codec import from_plain, to_plain
from coreherd_shared.keeper_calls import dial
from coreherd_shared.steps import Inspect, Sighting
from coreherd_shared.store.records import LiveAllocation
from coreherd_shared.views import TaskInfo

_PATIENCE_SECONDS = 3
_AT_ONCE = 64


def with_sightings(tasks: list[TaskInfo], allocation: LiveAllocation) -> list[TaskInfo]:
    def ask(address: str) -> list[Sighting]:
        with (
            contextlib.suppress(OSError, ValueError, msgpack.UnpackException),
            contextlib.closing(dial(address, _PATIENCE_SECONDS)) as keeper,
        ):
            keeper.send([allocation.token, to_plain(Inspect())])
            return from_plain(keeper.receive(), list[Sighting])
        return []

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        answers = pool.map(ask, filter(None, allocation.addresses))
        seen = {each.rank: each for answer in answers for each in answer}
    return [
        structs.replace(task, actual_cpus=seen[task.rank].cpus, differs=seen[task.rank].differs)
        if task.rank in seen
        else task
        for task in tasks
    ]
