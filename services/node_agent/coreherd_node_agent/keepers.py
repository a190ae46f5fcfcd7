"""Where an agent gets a keeper: one that has finished a job of the same kind, or a new one."""

import threading

from coreherd_shared import wire
from coreherd_shared.jobs import JobSpec

_MOST_IDLE = 4


class Keepers:
    def __init__(self, shepherd_socket: str) -> None:
        self._shepherd_socket = shepherd_socket
        self._lock = threading.Lock()
        self._idle: list[tuple[object, wire.Channel]] = []

    def take(self, spec: JobSpec) -> wire.Channel:
        with self._lock:
            for at, (kind, _) in enumerate(self._idle):
                if kind == _kind(spec):
                    return self._idle.pop(at)[1]
        return wire.connect(self._shepherd_socket)

    def put_back(self, spec: JobSpec, keeper: wire.Channel) -> None:
        """An idle keeper exits when its connection is closed."""
        with self._lock:
            self._idle.insert(0, (_kind(spec), keeper))
            if len(self._idle) > _MOST_IDLE:
                self._idle.pop()[1].close()


def _kind(spec: JobSpec) -> object:
    """All that a keeper takes on from a job and cannot put off again."""
    return spec.uid, spec.niceness, spec.limits
