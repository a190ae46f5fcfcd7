"""Bounds what each user may have of the gateway at once, so that a flood delays only its sender."""

import contextlib
import threading
from collections.abc import Iterator

from coreherd_shared import wire
from coreherd_shared.errors import InvalidRequestError

MOST_CONNECTIONS = 1024  # of one user
MOST_CONNECTIONS_IN_ALL = 16384
_ASSURED_CONNECTIONS = 8  # of one user, however many the others have
_MOST_UNREAD_BYTES = 2**26
_WORKING = 2
_BULKY = 2


class Allowance:
    def __init__(self) -> None:
        self.connections = 0
        self.working = threading.Semaphore(_WORKING)  # not held while a call only waits
        self.bulky = threading.Semaphore(_BULKY)  # large requests being read
        self._lock = threading.Lock()
        self._unread = 0

    @contextlib.contextmanager
    def sending(self, size: int) -> Iterator[bool]:
        """Whether a reply may be kept until its client reads it. One of any size always may."""
        with self._lock:
            fits = self._unread + size <= _MOST_UNREAD_BYTES or not self._unread
            counted = size if fits and size > wire.CHUNK else 0
            self._unread += counted
        try:
            yield fits or size <= wire.CHUNK
        finally:
            with self._lock:
                self._unread -= counted


class Turnstile:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users: dict[int, Allowance] = {}
        self._connections = 0

    def enter(self, uid: int) -> Allowance:
        """Raises InvalidRequestError."""
        with self._lock:
            allowance = self._users.get(uid) or Allowance()
            crowded = self._connections >= MOST_CONNECTIONS_IN_ALL
            most = _ASSURED_CONNECTIONS if crowded else MOST_CONNECTIONS
            if allowance.connections >= most:
                raise InvalidRequestError(
                    f"you have too many connections to the gateway (the most is {most:,}"
                    f"{' while it is crowded' * crowded}); end some `run` or `wait` commands"
                )
            self._users[uid] = allowance
            allowance.connections += 1
            self._connections += 1
            return allowance

    def leave(self, uid: int) -> None:
        with self._lock:
            self._connections -= 1
            self._users[uid].connections -= 1
            if not self._users[uid].connections:
                del self._users[uid]
