"""Meets the keepers of a `run`, and hands each connection over to its client.

The client then reads it directly, so output has back-pressure and outlives the gateway.
"""

import contextlib
import secrets
import socket
import threading
from collections.abc import Callable, Iterator

import msgpack

from coreherd_shared import wire
from coreherd_shared.jobs import StreamAddress

_TOKEN_SECONDS = 10
_LARGEST_GREETING = wire.CHUNK


class Streams:
    def __init__(self, host: str) -> None:
        self._host = host
        self._listener = socket.create_server((host, 0), backlog=socket.SOMAXCONN)
        self._takers: dict[str, Callable[[int], None]] = {}
        threading.Thread(target=self._accept, daemon=True).start()

    @contextlib.contextmanager
    def expect(self, take: Callable[[int], None]) -> Iterator[StreamAddress]:
        token = secrets.token_hex(16)
        self._takers[token] = take
        try:
            yield StreamAddress(self._host, self._listener.getsockname()[1], token)
        finally:
            del self._takers[token]

    def _accept(self) -> None:
        while True:
            connection, _ = self._listener.accept()
            threading.Thread(target=self._hand_over, args=[connection], daemon=True).start()

    def _hand_over(self, connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError, ValueError, msgpack.UnpackException):
            connection.settimeout(_TOKEN_SECONDS)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            keeper = wire.Channel(connection, _LARGEST_GREETING)
            if take := self._takers.get(str(keeper.receive())):
                connection.settimeout(None)
                take(connection.fileno())
                keeper.send(None)
