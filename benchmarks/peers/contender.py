"""What the comparison needs of a scheduler."""

import abc
import contextlib
import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from benchmarks.meters import until

HOST = "bench"


class Contender(abc.ABC):
    name: str
    members = 2000  # in the array
    latency_samples = 40  # in each run
    timer_seconds = 0

    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        """Starts it, for as long as `cleanup` lasts."""
        self.folder = folder
        self.cleanup = cleanup
        self.environment = dict(os.environ)
        self.submitted = 0

    @staticmethod
    @abc.abstractmethod
    def is_installed() -> bool: ...

    @abc.abstractmethod
    def version(self) -> str: ...

    @abc.abstractmethod
    def submit(
        self, command: Sequence[str], members: int = 1, output: str = os.devnull
    ) -> None: ...

    @abc.abstractmethod
    def finish(self) -> None:
        """Returns once all that was submitted has succeeded."""

    def submit_by_command(self, command: Sequence[str]) -> bool:
        """As a whole process. False if it has no such command."""
        self.submit(command)
        return True

    def output_of(self, *command: str | Path, check: bool = True) -> str:
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        if check and done.returncode:
            raise SystemExit(f"{command} failed: {done.stderr}")
        return done.stdout

    def start_daemon(self, *command: str | Path) -> None:
        with open(self.folder / "daemons.log", "ab") as log:
            daemon = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)
        self.cleanup.callback(daemon.wait)
        self.cleanup.callback(daemon.kill)

    def await_lines(self, path: Path, pattern: str) -> None:
        """Reading its log of finished tasks, unlike asking, costs the scheduler nothing."""
        until(path.exists)
        until(lambda: len(re.findall(pattern, path.read_text())) >= self.submitted, pause=0.02)
