"""A keeper's end of its connection to the agent, whichever agent that is at the moment."""

import contextlib
import sched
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
    assignment: Assignment
    journal: str
    socket: str  # where the keeper waits for the next agent, should this one go
    bind: bool


class Message(Struct, frozen=True, omit_defaults=True):
    """From an agent to a keeper; one field is set. The keeper only ever answers None."""

    launch: Launch | None = None
    orders: Orders | None = None


class AgentLink:
    def __init__(self, loop: Loop, connection: socket.socket) -> None:
        self.launch: Launch | None = None
        self.orders = Orders()
        self.on_orders: Callable[[], None] | None = None
        self._loop = loop
        self._channel: wire.Channel | None = None
        self._listener: socket.socket | None = None
        self._news_timer: sched.Event | None = None
        self._adopt(connection)

    @property
    def connected(self) -> bool:
        return self._channel is not None

    def tell_now(self) -> None:
        """Have the agent read the journal."""
        if self._channel:
            with contextlib.suppress(OSError):
                self._channel.socket.send(wire.encode(None), socket.MSG_DONTWAIT)
        self._loop.cancel(self._news_timer)
        self._news_timer = None

    def tell_soon(self) -> None:
        self._news_timer = self._news_timer or self._loop.after(_BATCH_SECONDS, self.tell_now)

    def finish_launch(self) -> None:
        self.launch = self.on_orders = None
        if self._listener:
            self._loop.when_readable(self._listener.fileno(), None)
            self._listener.close()
            self._listener = None
        self.tell_now()

    def _adopt(self, connection: socket.socket) -> None:
        self._drop()
        self._channel = wire.Channel(connection)
        self._loop.when_readable(connection.fileno(), self._receive)
        if self.launch:  # there may be news that this agent has not heard of
            self.tell_now()

    def _receive(self) -> None:
        assert self._channel
        try:
            self._channel.fill()
        except OSError:
            self._drop()
            self._await_next_agent()
            return
        for plain in self._channel.buffered():
            message = from_plain(plain, Message)
            if message.launch:
                self.launch, self.orders = message.launch, message.launch.assignment.orders
            elif message.orders:
                self.orders = message.orders
        if self.on_orders:
            self.on_orders()

    def _await_next_agent(self) -> None:
        if self.launch and not self._listener:
            listener = self._listener = wire.listen(self.launch.socket)
            self._loop.when_readable(listener.fileno(), lambda: self._adopt(listener.accept()[0]))

    def _drop(self) -> None:
        if self._channel:
            self._loop.when_readable(self._channel.fileno(), None)
            self._channel.close()
            self._channel = None
