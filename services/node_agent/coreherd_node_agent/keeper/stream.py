"""The connection that carries a `run`'s input and output.

Output goes as [descriptor, bytes]. Input comes one chunk at a time, each asked for with [0, b""],
and an empty chunk ends it; so the connection can always be read, and its loss is noticed.
"""

import contextlib
import os
import socket
from collections.abc import Callable
from functools import partial

from coreherd_node_agent.keeper.loop import Loop
from coreherd_node_agent.keeper.shell import StartError
from coreherd_shared import wire
from coreherd_shared.jobs import StreamAddress

_CONNECT_SECONDS = 10
_MOST_UNSENT = 4 * wire.CHUNK
_PARTIAL_LINE_SECONDS = 0.2


def dial(address: StreamAddress) -> wire.Channel:
    try:
        connected = socket.create_connection((address.host, address.port), _CONNECT_SECONDS)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        channel = wire.Channel(connected)
        channel.send(address.token)
        channel.receive()  # the client now has the connection, so will read it to the end
    except OSError as error:
        raise StartError(f"cannot reach the `coreherd run` that submitted it: {error}") from None
    return channel


class Stream:
    def __init__(
        self, loop: Loop, channel: wire.Channel, whole_lines: bool, on_loss: Callable[[], None]
    ) -> None:
        """With `whole_lines`, one task's output does not cut into another's line."""
        self._loop = loop
        self._channel = channel
        self._whole_lines = whole_lines
        self._on_loss = on_loss
        self._lost = False
        self._unsent = bytearray()
        self._paused = False
        self._targets: dict[int, int] = {}
        self._partial_lines: dict[int, bytes] = {}
        self._input: int | None = None
        self._unwritten = b""
        channel.socket.setblocking(False)
        loop.when_readable(channel.fileno(), self._receive)

    def output_pipe(self, target: int) -> int:
        """What a task writes here comes out of the client's descriptor `target`."""
        ours, theirs = os.pipe()
        os.set_blocking(ours, False)
        self._targets[ours] = target
        self._watch(ours)
        return theirs

    def input_pipe(self) -> int:
        theirs, self._input = os.pipe()
        os.set_blocking(self._input, False)
        self._send(0, b"")
        return theirs

    def drain(self) -> None:
        """Take what is left in the pipes, now that no process of the job can write to them."""
        for pipe in list(self._targets):
            while self._read(pipe):
                pass
            self._close_pipe(pipe)
        self._close_input()

    def close(self) -> None:
        """Waits for the reader. Closing with input unread would reset, and cut the output short."""
        with contextlib.suppress(OSError):
            self._channel.socket.setblocking(True)
            self._channel.socket.sendall(self._unsent)
            self._channel.socket.shutdown(socket.SHUT_WR)
            while self._channel.socket.recv(wire.CHUNK):
                pass

    def _watch(self, pipe: int) -> None:
        self._loop.when_readable(pipe, None if self._paused else partial(self._read, pipe))

    def _read(self, pipe: int) -> bool:
        if pipe not in self._targets:
            return False
        try:
            data = os.read(pipe, wire.CHUNK)
        except BlockingIOError:
            return False
        if not data:
            self._close_pipe(pipe)
            return False
        data = self._partial_lines.pop(pipe, b"") + data
        whole = data.rfind(b"\n") + 1 if self._whole_lines else len(data)
        if len(data) - whole >= wire.CHUNK:
            whole = len(data)
        if whole:
            self._send(self._targets[pipe], data[:whole])
        if rest := data[whole:]:
            self._partial_lines[pipe] = rest
            self._loop.after(_PARTIAL_LINE_SECONDS, partial(self._send_if_stale, pipe, rest))
        return True

    def _send_if_stale(self, pipe: int, rest: bytes) -> None:
        """A prompt has no line end to wait for."""
        if self._partial_lines.get(pipe) is not rest:
            return
        if self._paused:
            self._loop.after(_PARTIAL_LINE_SECONDS, partial(self._send_if_stale, pipe, rest))
        elif not self._read(pipe) and self._partial_lines.pop(pipe, b""):
            self._send(self._targets[pipe], rest)

    def _close_pipe(self, pipe: int) -> None:
        if (target := self._targets.pop(pipe, None)) is not None:
            self._loop.when_readable(pipe, None)
            os.close(pipe)
            if rest := self._partial_lines.pop(pipe, b""):
                self._send(target, rest)

    def _send(self, target: int, data: bytes) -> None:
        if not self._lost:
            self._unsent += wire.encode([target, data])
            self._flush()

    def _flush(self) -> None:
        try:
            del self._unsent[: self._channel.socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._lose()
        self._loop.when_writable(self._channel.fileno(), self._flush if self._unsent else None)
        self._pause(len(self._unsent) > _MOST_UNSENT)

    def _pause(self, paused: bool) -> None:
        """A slow reader slows the tasks, as it would through a pipe."""
        if paused != self._paused:
            self._paused = paused
            for pipe in self._targets:
                self._watch(pipe)

    def _receive(self) -> None:
        try:
            self._channel.fill()
        except BlockingIOError:
            return
        except OSError:
            self._lose()
            return
        for chunk in self._channel.buffered():
            self._unwritten += chunk
            if chunk:
                self._write_input()
            else:
                self._close_input()

    def _write_input(self) -> None:
        if self._input is None:
            return
        try:
            self._unwritten = self._unwritten[os.write(self._input, self._unwritten) :]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._close_input()
            return
        self._loop.when_writable(self._input, self._write_input if self._unwritten else None)
        if not self._unwritten:
            self._send(0, b"")

    def _close_input(self) -> None:
        if self._input is not None:
            self._loop.when_writable(self._input, None)
            os.close(self._input)
            self._input = None

    def _lose(self) -> None:
        self._lost = True
        self._unsent.clear()
        self._loop.when_readable(self._channel.fileno(), None)
        self._loop.when_writable(self._channel.fileno(), None)
        self._pause(False)
        self._on_loss()
