"""The client's side of `run`: copies output from each host, and input to rank 0."""

import contextlib
import os
import select
import socket
from collections.abc import Callable, Sequence
from typing import Any

from coreherd._gateway import GatewayConnections, result_of
from coreherd._job import Job
from coreherd_shared import wire
from coreherd_shared.errors import ClusterUnavailableError

_QUIET_WAIT_MS = 2000
_BACKGROUND_MS = 250


class Attachment:
    def __init__(
        self,
        gateway: GatewayConnections,
        order: dict[str, object],
        stdio: Sequence[int | None],
        on_wait: Callable[[Job], None] | None,
    ) -> None:
        self._gateway = gateway
        self._stdio = stdio
        self._on_wait = on_wait
        self._control: wire.Channel | None = gateway.open("run", order=order)
        self._keepers: dict[int, wire.Channel] = {}
        self._wants_input: wire.Channel | None = None
        self._job: Job | None = None

    def run(self) -> Job:
        """Returns once the job has ended, or the gateway and every keeper have gone."""
        try:
            try:
                self._copy()
            except KeyboardInterrupt:
                # Its last words are still copied; a second Ctrl-C leaves at once.
                if self._job:
                    self._job.cancel()
                    self._wants_input = self._on_wait = None
                    self._copy()
                raise
        finally:
            for channel in filter(None, [self._control, *self._keepers.values()]):
                channel.close()
        if self._job is None:
            raise ClusterUnavailableError("the gateway went away; see `coreherd jobs` for the job")
        return self._job

    def _copy(self) -> None:
        while self._control or self._keepers:
            readers: dict[int, Callable[..., None]] = dict.fromkeys(
                self._keepers, self._read_keeper
            )
            if self._control:
                readers[self._control.fileno()] = self._read_control
            timeout = _QUIET_WAIT_MS if self._on_wait else None
            if self._wants_input and (source := self._stdio[0]) is not None:
                if _in_background(source):
                    timeout = _BACKGROUND_MS
                else:
                    readers[source] = self._read_input
            events = select.poll()
            for descriptor in readers:
                events.register(descriptor, select.POLLIN)
            ready = events.poll(timeout)
            if not ready and self._on_wait and self._job:
                tell, self._on_wait = self._on_wait, None
                tell(self._job)
            for descriptor, _ in ready:
                readers[descriptor](descriptor)

    def _read_control(self, _descriptor: int) -> None:
        control = self._control
        assert control
        try:
            control.fill()
        except OSError:
            self._control = None
        for message in control.buffered():
            self._hear(control, message)
        if self._control is None:
            control.close()

    def _hear(self, control: wire.Channel, message: dict[str, Any]) -> None:
        if "job" in message:
            self._job = Job(self._gateway, message["job"])
        elif "stream" in message:
            keeper = wire.Channel(socket.socket(fileno=control.descriptors.pop(0)))
            self._keepers[keeper.fileno()] = keeper
            self._on_wait = None
        else:
            if self._job is None:
                result_of(message)
            self._control = None

    def _read_keeper(self, descriptor: int) -> None:
        keeper = self._keepers[descriptor]
        try:
            keeper.fill()
        except OSError:
            self._keepers.pop(descriptor).close()
            if keeper is self._wants_input:
                self._wants_input = None
        for target, data in keeper.buffered():
            if target == 0:
                self._wants_input = keeper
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


def _in_background(descriptor: int) -> bool:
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
