"""Bounds what each user may have of the gateway at once, so that a flood delays only its sender."""

import threading

MOST_CONNECTIONS = 1024  # of one user
MOST_CONNECTIONS_IN_ALL = 16384
_WORKING = 2
_BULKY = 2


class Allowance:
    def __init__(self) -> None:
        self.connections = 0
        self.working = threading.Semaphore(_WORKING)  # not held while a call only waits
        self.bulky = threading.Semaphore(_BULKY)  # large requests being read


class Turnstile:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users: dict[int, Allowance] = {}
        self._connections = 0

    def enter(self, uid: int) -> Allowance | None:
        with self._lock:
            allowance = self._users.get(uid) or Allowance()
            crowded = self._connections >= MOST_CONNECTIONS_IN_ALL and allowance.connections
            if crowded or allowance.connections >= MOST_CONNECTIONS:
                return None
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
