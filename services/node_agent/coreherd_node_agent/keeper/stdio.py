"""Opens the input, output and error of a group's tasks."""

import os

from coreherd_node_agent.keeper.shell import StartError, nothing
from coreherd_node_agent.keeper.stream import Stream
from coreherd_shared.assignments import Assignment
from coreherd_shared.jobs import fill_path


class Stdio:
    def __init__(self, assignment: Assignment, index: int | None, stream: Stream | None) -> None:
        self._spec = assignment.spec
        self._job = assignment.job
        self._share = assignment.share
        self._index = index
        self._stream = stream
        self._files: dict[str, int] = {}
        self._others: list[int] = []

    def has_terminal(self, rank: int) -> bool:
        return rank == 0 and self._spec.style.pty is not None

    def open_for(self, rank: int) -> dict[int, int]:
        spec = self._spec
        try:
            if spec.style.pty and self._stream and rank == 0:
                return dict.fromkeys((0, 1, 2), self._own(self._stream.terminal(spec.style.pty)))
            output = self._output(spec.output, rank, 1)
            error = self._output(spec.error or spec.output, rank, 2)
            return {0: self._input(rank), 1: output, 2: error}
        except OSError as failure:
            raise StartError(f"cannot open the tasks' streams: {failure.strerror}") from None

    def close(self) -> None:
        """Once the tasks have their copies."""
        for descriptor in (*self._files.values(), *self._others):
            os.close(descriptor)
        self._files, self._others = {}, []

    def _own(self, descriptor: int) -> int:
        self._others.append(descriptor)
        return descriptor

    def _input(self, rank: int) -> int:
        if self._spec.input:
            text = self._own(os.memfd_create("input"))
            os.pwrite(text, self._spec.input, 0)
            return text
        if self._stream and rank == 0 and self._spec.array is None:
            return self._own(self._stream.input_pipe())
        return nothing()

    def _output(self, template: str | None, rank: int, target: int) -> int:
        if template is None:
            assert self._stream
            label = f"{rank:{len(str(self._share.size - 1))}}: " * self._spec.style.label
            return self._own(self._stream.output_pipe(target, label.encode()))
        spec, host = self._spec, self._share.host
        path = fill_path(spec, template, self._job, self._index, rank, host)
        if path not in self._files:
            # Members that share a file must not erase each other's lines.
            shared = spec.array and path == fill_path(spec, template, self._job, -1, rank, host)
            keep = spec.append or shared
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if keep else os.O_TRUNC)
            try:
                # Without O_NONBLOCK, a FIFO that nobody reads would hang the keeper.
                self._files[path] = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
            except OSError as error:
                where = os.path.abspath(path)
                raise StartError(f"cannot write {where}: {error.strerror}") from None
            os.set_blocking(self._files[path], True)
        return self._files[path]
