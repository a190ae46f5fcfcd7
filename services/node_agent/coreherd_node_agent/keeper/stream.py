"""Carries tasks' input and output over a connection, in the frames that `steps.py` describes.

Input comes one chunk at a time, when asked for. The connection can therefore always be read, and
its loss is noticed even while no task reads.
"""

import os
import termios
from collections.abc import Callable
from functools import partial

import msgpack

from coreherd_node_agent.keeper.loop import Loop
from coreherd_node_agent.keeper.peer import Peer
from coreherd_node_agent.keeper.shell import StartError
from coreherd_shared import keeper_calls, wire
from coreherd_shared.codec import to_plain
from coreherd_shared.jobs import StreamAddress

_MOST_UNSENT = 4 * wire.CHUNK
_PARTIAL_LINE_SECONDS = 0.2
_END_OF_FILE = b"\x04"


def dial(loop: Loop, address: StreamAddress) -> Peer:
    try:
        channel = keeper_calls.dial(f"{address.host}:{address.port}", largest=wire.CHUNK)
        channel.send(keeper_calls.proof(address.token, "from a keeper"))
        if channel.receive() != keeper_calls.proof(address.token, "from the gateway"):
            raise ValueError("another program has the port of its gateway")
        channel.receive()  # the client now has the connection, so will read it to the end
    except (OSError, ValueError, msgpack.UnpackException) as error:
        raise StartError(f"cannot reach the `coreherd run` that submitted it: {error}") from None
    return Peer(loop, channel.socket)


class Stream:
    def __init__(
        self, loop: Loop, peer: Peer, whole_lines: bool, on_stop: Callable[[str], None]
    ) -> None:
        """With `whole_lines`, one task's output does not cut into another's line."""
        self.peer = peer
        self._loop = loop
        self._whole_lines = whole_lines
        self._on_stop = on_stop
        self._paused = False
        self._targets: dict[int, int] = {}
        self._partial_lines: dict[int, bytes] = {}
        self._labels: dict[int, tuple[bytes, bool]] = {}  # and whether a line is about to begin
        self._terminal: int | None = None
        self._input: int | None = None
        self._unwritten = b""
        peer.on_message = self._hear
        peer.on_sent = self._pace
        peer.on_loss.append(lambda: on_stop("its `coreherd run` went away"))

    def announce(self, event: str, value: object) -> None:
        self.peer.send([event, to_plain(value)])

    def output_pipe(self, target: int, label: bytes = b"") -> int:
        """What a task writes here comes out of the client's descriptor `target`."""
        ours, theirs = os.pipe()
        self._copy_from(ours, target)
        if label:
            self._labels[ours] = (label, True)
        return theirs

    def input_pipe(self) -> int:
        theirs, ours = os.pipe()
        self._copy_to(ours)
        return theirs

    def terminal(self, size: tuple[int, int]) -> int:
        self._terminal, theirs = os.openpty()
        termios.tcsetwinsize(theirs, size)
        self._copy_from(self._terminal, 1)
        self._copy_to(os.dup(self._terminal))
        return theirs

    def ask_for_input(self) -> None:
        """Only as the task starts, since a job that is placed again must find its input whole."""
        if self._input is not None:
            self.peer.send([0, b""])

    def drain(self) -> None:
        """Take what is left in the pipes, now that no process of theirs can write to them."""
        for pipe in list(self._targets):
            while self._read(pipe):
                pass
            self._close_pipe(pipe)
        self._close_input()

    def _copy_from(self, source: int, target: int) -> None:
        os.set_blocking(source, False)
        self._targets[source] = target
        self._watch(source)

    def _copy_to(self, sink: int) -> None:
        os.set_blocking(sink, False)
        self._input = sink

    def _watch(self, pipe: int) -> None:
        self._loop.when_readable(pipe, None if self._paused else partial(self._read, pipe))

    def _read(self, pipe: int) -> bool:
        if pipe not in self._targets:
            return False
        try:
            data = os.read(pipe, wire.CHUNK)
        except BlockingIOError:
            return False
        except OSError:  # how a terminal says that it has been closed
            data = b""
        if not data:
            self._close_pipe(pipe)
            return False
        data = self._partial_lines.pop(pipe, b"") + self._labelled(pipe, data)
        by_lines = self._whole_lines and pipe != self._terminal
        whole = data.rfind(b"\n") + 1 if by_lines else len(data)
        if len(data) - whole >= wire.CHUNK:
            whole = len(data)
        if whole:
            self.peer.send([self._targets[pipe], data[:whole]])
        if rest := data[whole:]:
            self._partial_lines[pipe] = rest
            self._loop.after(_PARTIAL_LINE_SECONDS, partial(self._send_if_stale, pipe, rest))
        return True

    def _labelled(self, pipe: int, data: bytes) -> bytes:
        if pipe not in self._labels:
            return data
        label, begins = self._labels[pipe]
        self._labels[pipe] = (label, data.endswith(b"\n"))
        return label * begins + data[:-1].replace(b"\n", b"\n" + label) + data[-1:]

    def _send_if_stale(self, pipe: int, rest: bytes) -> None:
        """A prompt has no line end to wait for."""
        if self._partial_lines.get(pipe) is not rest:
            return
        if self._paused:
            self._loop.after(_PARTIAL_LINE_SECONDS, partial(self._send_if_stale, pipe, rest))
        elif not self._read(pipe) and self._partial_lines.pop(pipe, b""):
            self.peer.send([self._targets[pipe], rest])

    def _close_pipe(self, pipe: int) -> None:
        if (target := self._targets.pop(pipe, None)) is not None:
            self._loop.when_readable(pipe, None)
            os.close(pipe)
            self._labels.pop(pipe, None)
            if pipe == self._terminal:
                self._terminal = None
            if rest := self._partial_lines.pop(pipe, b""):
                self.peer.send([target, rest])

    def _pace(self) -> None:
        """A slow reader slows the tasks, as it would through a pipe."""
        if self._paused != (len(self.peer.unsent) > _MOST_UNSENT):
            self._paused = not self._paused
            for pipe in self._targets:
                self._watch(pipe)

    def _hear(self, message: bytes | str | list[int]) -> None:
        if isinstance(message, str):
            self._on_stop(message)
        elif isinstance(message, list):
            if self._terminal is not None:
                termios.tcsetwinsize(self._terminal, (message[0], message[1]))
        elif message:
            self._unwritten += message
            self._write_input()
        elif self._terminal is not None and self._input is not None:
            os.write(self._input, _END_OF_FILE)
        else:
            self._close_input()

    def _write_input(self) -> None:
        if self._input is None:
            return
        try:
            self._unwritten = self._unwritten[os.write(self._input, self._unwritten) :]
        except BlockingIOError:
            pass
        except OSError:
            self._close_input()
            return
        self._loop.when_writable(self._input, self._write_input if self._unwritten else None)
        if not self._unwritten:
            self.peer.send([0, b""])

    def _close_input(self) -> None:
        if self._input is not None:
            self._loop.when_writable(self._input, None)
            os.close(self._input)
            self._input = None
