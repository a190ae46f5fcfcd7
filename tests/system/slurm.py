"""A cluster, driven through Slurm's commands."""

import subprocess

from coreherd._slurm.folder import commands_folder
from tests.support import wait_until


class Slurm:
    def __init__(self, cluster, path=None):
        self.herd = cluster.herd
        own = cluster.environment.items()
        self.environment = {name: value for name, value in own if not name.startswith("SLURM")}
        self.environment["PATH"] = f"{commands_folder()}:{path or self.environment['PATH']}"

    def run(self, line, status=0, input="", timeout=100):
        """A line of shell."""
        done = subprocess.run(
            ["bash", "-c", line],
            env=self.environment,
            input=input,
            text=True,
            capture_output=True,
            timeout=timeout,
        )
        assert done.returncode == status, (done.stdout, done.stderr)
        return done

    def lines(self, line, **keywords):
        return self.run(line, **keywords).stdout.splitlines()

    def sbatch(self, arguments="", script=""):
        return self.herd.job(self.run(f"sbatch --parsable {arguments}", input=script).stdout)

    def until(self, line, expected):
        wait_until(lambda: self.lines(line), lambda seen: seen == expected, seconds=60)
