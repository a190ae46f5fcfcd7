"""HyperQueue through its Python package: server and worker in one process, with no journal."""

import contextlib
import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.meters import until
from benchmarks.peers.contender import Contender

_SERVER = """
import pathlib, signal, sys
from hyperqueue.cluster import LocalCluster, WorkerConfig
with LocalCluster(sys.argv[1], WorkerConfig(cores=2)):
    pathlib.Path(sys.argv[1], "up").touch()
    signal.pause()
"""


class _UnfinishedError(Exception):
    pass


class HyperQueue(Contender):
    name = "HyperQueue"

    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        super().__init__(folder, cleanup)
        self._package = importlib.import_module("hyperqueue")
        self.start_daemon(sys.executable, "-P", "-c", _SERVER, folder)
        until((folder / "up").exists)
        self._client = self._package.Client(str(folder))
        self._jobs: list[int] = []

    @staticmethod
    def is_installed() -> bool:
        return importlib.util.find_spec("hyperqueue") is not None

    def version(self) -> str:
        return importlib.metadata.version("hyperqueue")

    def submit(self, command: Sequence[str], members: int = 1, output: str = os.devnull) -> None:
        job = self._package.Job()
        for _ in range(members):
            job.program(list(command), stdout=None if output == os.devnull else output, stderr=None)
        self._jobs.append(self._client.submit(job).id)

    def submit_by_command(self, command: Sequence[str]) -> bool:
        return False

    def finish(self) -> None:
        until(lambda: self._have_finished(self._jobs[-1:]) and self._have_finished(self._jobs))
        self._jobs = []

    def _have_finished(self, jobs: list[int]) -> bool:
        """Its own wait looks only once a second, so it is broken off after the first look."""

        def look(progress: Mapping[int, Mapping[str, int]]) -> None:
            if any(each["failed"] for each in progress.values()):
                raise SystemExit("a HyperQueue task failed")
            if any(each["finished"] < each["total"] for each in progress.values()):
                raise _UnfinishedError

        with contextlib.suppress(_UnfinishedError):
            self._client.connection.wait_for_jobs(jobs, look)
            return True
        return False
