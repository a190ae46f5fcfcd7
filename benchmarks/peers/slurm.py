"""Slurm with no delays, accounting or cgroups."""

import contextlib
import os
import secrets
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from benchmarks.meters import until
from benchmarks.peers.contender import HOST, Contender

# It refills a slot about once a second, so on two slots only that timer would be measured.
SLOTS = 64


class Slurm(Contender):
    name = f"Slurm, {SLOTS} slots"
    members = 250
    latency_samples = 7
    timer_seconds = 1

    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        super().__init__(folder, cleanup)
        self._log, key, socket = folder / "finished", folder / "key", folder / "munge"
        settings = {
            "ClusterName": HOST,
            "SlurmctldHost": f"{HOST}(127.0.0.1)",
            "AuthInfo": f"socket={socket}",
            **dict.fromkeys(("StateSaveLocation", "SlurmdSpoolDir"), folder),
            **dict.fromkeys(("SlurmctldDebug", "SlurmdDebug"), "error"),
            "MailProg": "/bin/true",
            "ProctrackType": "proctrack/linuxproc",
            "JobCompType": "jobcomp/filetxt",
            "JobCompLoc": self._log,
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "SchedulerType": "sched/builtin",
            "SchedulerParameters": "sched_min_interval=0,batch_sched_delay=0",
            "MinJobAge": 2,
            "SlurmdParameters": "config_overrides",
            "NodeName": f"{HOST} NodeAddr=127.0.0.1 CPUs={SLOTS}",
            "PartitionName": f"all Default=YES Nodes={HOST}",
        }
        config = folder / "slurm.conf"
        config.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # which then does nothing
        self.environment["SLURM_CONF"] = str(config)
        key.touch(0o600)
        key.write_text(secrets.token_hex(64))
        files = f"--key-file={key}", f"--pid-file={key}.pid", f"--seed-file={key}.seed"
        self.start_daemon(
            "munged", "--foreground", "--force", "--num-threads=10", f"--socket={socket}", *files
        )
        until(socket.exists)
        self.start_daemon("slurmctld", "-D")
        self.start_daemon("slurmd", "-D")
        until(lambda: "idle\n" in self.output_of("sinfo", "-ho%T", check=False), 60, pause=0.2)

    @staticmethod
    def is_installed() -> bool:
        return all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch")))

    def version(self) -> str:
        return self.output_of("sbatch", "--version").split()[-1]

    def submit(self, command: Sequence[str], members: int = 1, output: str = os.devnull) -> None:
        array = ["-a", f"1-{members}"] * (members > 1)
        self.output_of("sbatch", *array, "-o", output, "--wrap", f"exec {shlex.join(command)}")
        self.submitted += members

    def finish(self) -> None:
        self.await_lines(self._log, "JobState=COMPLETED")
