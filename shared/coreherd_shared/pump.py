"""The caller's end of keepers' streams: copies their output, and its input to whichever asks."""

import contextlib
import os
import select
from collections.abc import Callable, Sequence
from typing import Any

from coreherd_shared import wire

_BACKGROUND_MS = 250

OnEvent = Callable[[wire.Channel, str, Any], None]


class Pump:
    def __init__(self, stdio: Sequence[int | None], on_event: OnEvent) -> None:
        """Besides the keepers' events, `on_event` hears "input" when asked and "closed"."""
        self.keepers: dict[int, wire.Channel] = {}
        self.readers: dict[int, Callable[[int], None]] = {}  # further descriptors to watch
        self._stdio = stdio
        self._on_event = on_event
        self._wants_input: wire.Channel | None = None

    def add(self, keeper: wire.Channel) -> None:
        self.keepers[keeper.fileno()] = keeper

    def tell_all(self, message: object) -> None:
        for keeper in self.keepers.values():
            with contextlib.suppress(OSError):
                keeper.send(message)

    def turn(self, timeout_ms: int | None = None) -> bool:
        """Wait for something to do, and do it. False if the time ran out."""
        readers = dict.fromkeys(self.keepers, self._read_keeper) | self.readers
        if self._wants_input and (source := self._stdio[0]) is not None:
            if in_background(source):
                timeout_ms = _BACKGROUND_MS
            else:
                readers[source] = self._read_input
        events = select.poll()
        for descriptor in readers:
            events.register(descriptor, select.POLLIN)
        ready = events.poll(timeout_ms)
        for descriptor, _ in ready:
            readers[descriptor](descriptor)
        return bool(ready)

    def close(self) -> None:
        while self.keepers:
            self.keepers.popitem()[1].close()

    def _read_keeper(self, descriptor: int) -> None:
        keeper = self.keepers[descriptor]
        try:
            keeper.fill()
        except OSError:
            self.keepers.pop(descriptor).close()
            if keeper is self._wants_input:
                self._wants_input = None
            self._on_event(keeper, "closed", None)
        for target, data in keeper.buffered():
            if isinstance(target, str):
                self._on_event(keeper, target, data)
            elif target == 0:
                self._wants_input = keeper
                self._on_event(keeper, "input", None)
                if self._stdio[0] is None:
                    self._send_input(b"")
            elif (sink := self._stdio[target]) is not None:
                _write_all(sink, data)

    def _read_input(self, descriptor: int) -> None:
        if self._wants_input:
            try:
                self._send_input(os.read(descriptor, wire.CHUNK))
            except BlockingIOError:
                pass
            except OSError:
                self._send_input(b"")

    def _send_input(self, data: bytes) -> None:
        keeper, self._wants_input = self._wants_input, None
        if keeper:
            with contextlib.suppress(OSError):
                keeper.send(data)


def in_background(descriptor: int) -> bool:
    """Reading the terminal from there would stop us, and with us the job's output."""
    try:
        return os.tcgetpgrp(descriptor) != os.getpgrp()
    except OSError:
        return False


def _write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
