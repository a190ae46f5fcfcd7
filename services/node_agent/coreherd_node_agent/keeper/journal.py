"""A host's record of one assignment.

The agent creates the file empty. Whoever first locks it and finds it empty is the one keeper that
the assignment will ever have, and holds the lock until it has finished or died.
"""

import os

from msgspec import Struct

from coreherd_shared import wire
from coreherd_shared.codec import from_plain, pack
from coreherd_shared.folder import try_lock
from coreherd_shared.jobs import Outcome

FORMAT_VERSION = 1


class Entry(Struct, frozen=True, omit_defaults=True):
    """One thing that happened."""

    version: int | None = None  # the first entry
    address: str | None = None  # where the keeper takes calls
    prepared: bool = False
    started: int | None = None  # written before the member's first task is spawned
    failure: Outcome | None = None
    ended: tuple[int, Outcome] | None = None
    returned: tuple[int, ...] = ()
    crash: str = ""
    finished: bool = False
    reusable: bool = False  # with `finished`: the keeper will take another assignment


class JournalWriter:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    @classmethod
    def begin(cls, path: str) -> "JournalWriter | None":
        """None if the assignment has, or has had, another keeper."""
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
        except FileNotFoundError:
            return None
        if not try_lock(descriptor) or os.fstat(descriptor).st_size:
            os.close(descriptor)
            return None
        journal = cls(descriptor)
        journal.write(Entry(version=FORMAT_VERSION))
        return journal

    def write(self, entry: Entry) -> None:
        data = pack(entry)
        if os.write(self._descriptor, data) < len(data):
            raise OSError("no room for the journal")

    def finish(self, reusable: bool) -> None:
        self.write(Entry(finished=True, reusable=reusable))
        os.close(self._descriptor)


class JournalReader:
    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
        self._decoder = wire.decoder()

    def new_entries(self) -> list[Entry]:
        while data := os.read(self._descriptor, wire.CHUNK):
            self._decoder.feed(data)
        return [from_plain(entry, Entry) for entry in self._decoder]

    def has_keeper(self) -> bool:
        with open(self._path, "rb") as probe:
            return not try_lock(probe.fileno())

    def close(self) -> None:
        os.close(self._descriptor)
