"""Opens the input, output and error of one member's tasks."""

import os

from coreherd_node_agent.keeper.shell import StartError
from coreherd_node_agent.keeper.stream import Stream
from coreherd_shared.jobs import JobSpec, fill_path

_KEEPERS_DEV_NULL = 0


class Stdio:
    def __init__(self, spec: JobSpec, job: int, index: int | None, stream: Stream | None) -> None:
        self._spec = spec
        self._job = job
        self._index = index
        self._stream = stream
        self._files: dict[str, int] = {}
        self._others: list[int] = []

    def open_for(self, rank: int) -> tuple[int, int, int]:
        spec = self._spec
        output = self._output(spec.output, rank, 1)
        return self._input(rank), output, self._output(spec.error or spec.output, rank, 2)

    def close(self) -> None:
        """Once the tasks have their copies."""
        for descriptor in (*self._files.values(), *self._others):
            os.close(descriptor)
        self._files, self._others = {}, []

    def _input(self, rank: int) -> int:
        if self._spec.input:
            self._others.append(os.memfd_create("input"))
            os.pwrite(self._others[-1], self._spec.input, 0)
        elif self._stream and rank == 0 and self._index is None:
            self._others.append(self._stream.input_pipe())
        else:
            return _KEEPERS_DEV_NULL
        return self._others[-1]

    def _output(self, template: str | None, rank: int, target: int) -> int:
        if template is None:
            assert self._stream
            self._others.append(self._stream.output_pipe(target))
            return self._others[-1]
        path = fill_path(template, self._job, self._index, rank)
        if path not in self._files:
            # Members that share a file must not erase each other's lines.
            shared = self._index is not None and "{index}" not in template
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if shared else os.O_TRUNC)
            try:
                # Without O_NONBLOCK, a FIFO that nobody reads would hang the keeper.
                self._files[path] = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
            except OSError as error:
                raise StartError(
                    f"cannot write {os.path.abspath(path)}: {error.strerror}"
                ) from None
            os.set_blocking(self._files[path], True)
        return self._files[path]
