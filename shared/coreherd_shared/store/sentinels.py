"""Follows the primary that Redis Sentinel has chosen."""

import contextlib
import signal
import socket
import threading
import time
import weakref
from typing import Any

import redis
from redis.sentinel import MasterNotFoundError

_ASK_AGAIN_SECONDS = 2
Address = tuple[str, int]


class Sentinels(redis.Sentinel):
    """redis-py believes the first Sentinel that answers, and asks only when a connection breaks.
    But one that is cut off from the rest still names the old primary, which may still answer."""

    def __init__(self, clients: list[Any], name: str) -> None:
        super().__init__([])
        self._clients = clients
        self._name = name
        self._primary: Address | None = None
        self._lock = threading.Lock()
        self._sockets: weakref.WeakKeyDictionary[socket.socket, Address]
        self._sockets = weakref.WeakKeyDictionary()
        threading.Thread(target=self._watch, daemon=True).start()

    def discover_master(self, service_name: str) -> Address:
        return self._primary or self._ask()

    def note_connection(self, connection: Any) -> None:
        with self._lock:
            self._sockets[connection._sock] = connection.host, connection.port

    def _ask(self) -> Address:
        states, errors = [], []
        for client in self._clients:
            try:
                states.append(client.sentinel_masters()[self._name])
            except redis.RedisError as error:
                errors.append(str(error))
            except KeyError:
                errors.append("it monitors no primary of that name")
        if not states:
            causes = "; ".join(dict.fromkeys(errors))
            raise MasterNotFoundError(f"no Sentinel names the primary {self._name!r}: {causes}")
        newest = max(states, key=lambda state: int(state["config-epoch"]))
        self._primary = primary = newest["ip"], newest["port"]
        return primary

    def _watch(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are the daemon's
        while True:
            time.sleep(_ASK_AGAIN_SECONDS)
            with contextlib.suppress(MasterNotFoundError):
                self._hang_up_on_all_but(self._ask())

    def _hang_up_on_all_but(self, primary: Address) -> None:
        """Whichever thread uses such a socket gets an ordinary connection error."""
        with self._lock:
            stale = [each for each, address in self._sockets.items() if address != primary]
        for each in stale:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(each, socket.SHUT_RDWR)  # SSLSocket's own is not thread-safe
