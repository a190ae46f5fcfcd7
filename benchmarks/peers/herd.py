"""coreherd, with its shipped defaults on two slots."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import coreherd
from benchmarks import clusters
from benchmarks.peers.contender import Contender


class Coreherd(Contender):
    name = "coreherd"

    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        super().__init__(folder, cleanup)
        self._herd = cleanup.enter_context(clusters.personal()).herd
        self._jobs: list[coreherd.Job] = []
        self.environment["COREHERD_DIR"] = self._herd.directory

    @staticmethod
    def is_installed() -> bool:
        return os.path.exists(clusters.COREHERD)

    def version(self) -> str:
        return coreherd.__version__

    def submit(self, command: Sequence[str], members: int = 1, output: str = os.devnull) -> None:
        options: coreherd.JobOptions = {"array": f"1-{members}"} if members > 1 else {}
        options["output"] = output
        self._jobs.append(self._herd.submit(command, **options))

    def submit_by_command(self, command: Sequence[str]) -> bool:
        job = self.output_of(clusters.COREHERD, "submit", "--output", os.devnull, "--", *command)
        self._jobs.append(self._herd.job(job))
        return True

    def finish(self) -> None:
        while self._jobs:
            clusters.finish(self._jobs.pop(0))
