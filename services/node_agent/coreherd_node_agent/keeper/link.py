"""A keeper's end of its connection to the agent, whichever agent that is at the moment."""

import contextlib
import socket
from collections.abc import Callable

from msgspec import Struct

from coreherd_node_agent.keeper.loop import Loop
from coreherd_shared import wire
from coreherd_shared.assignments import Assignment, Orders
from coreherd_shared.codec import from_plain

# Lets the news of many short members go to Redis as one report.
_BATCH_SECONDS = 0.05


class Launch(Struct, frozen=True):
    """An agent's first message to a new keeper. Each later one is `Orders`."""

    assignment: Assignment
    journal: str
    socket: str
    bind: bool


class AgentLink:
    def __init__(
        self, loop: Loop, channel: wire.Channel, path: str, obey: Callable[[Orders], None]
    ) -> None:
        self._loop = loop
        self._obey = obey
        self._channel: wire.Channel | None = None
        self._news_is_due = False
        self._listener = wire.listen(path)
        loop.when_readable(self._listener.fileno(), self._accept)
        self._adopt(channel)

    def tell_now(self) -> None:
        """Have the agent read the journal."""
        self._news_is_due = False
        if self._channel:
            with contextlib.suppress(OSError):
                self._channel.socket.send(wire.encode(None), socket.MSG_DONTWAIT)

    def tell_soon(self) -> None:
        if not self._news_is_due:
            self._news_is_due = True
            self._loop.after(_BATCH_SECONDS, self.tell_now)

    def obey_received(self) -> None:
        for orders in self._channel.buffered() if self._channel else ():
            self._obey(from_plain(orders, Orders))

    def close(self) -> None:
        self._listener.close()
        self._drop()

    def _accept(self) -> None:
        accepted = wire.Channel(self._listener.accept()[0])
        self._drop()
        self._adopt(accepted)

    def _adopt(self, channel: wire.Channel) -> None:
        self._channel = channel
        self._loop.when_readable(channel.fileno(), self._receive)

    def _receive(self) -> None:
        assert self._channel
        try:
            self._channel.fill()
        except OSError:
            self._drop()
        self.obey_received()

    def _drop(self) -> None:
        if self._channel:
            self._loop.when_readable(self._channel.fileno(), None)
            self._channel.close()
            self._channel = None
