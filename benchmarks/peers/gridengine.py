"""Debian's Grid Engine in a cell of its own, scheduling at every submission and every finish."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from benchmarks.meters import until
from benchmarks.peers.contender import HOST, Contender
from benchmarks.peers.slurm import SLOTS

_PROGRAMS = Path("/usr/lib/gridengine")  # past the wrapper scripts in /usr/bin
_DEFAULTS = Path("/usr/share/gridengine")


class GridEngine(Contender):
    name = f"Grid Engine, {SLOTS} slots"
    members = 250
    latency_samples = 7
    timer_seconds = 1

    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        super().__init__(folder, cleanup)
        self._common = folder / "default/common"
        self.environment |= {
            "PATH": f"{_PROGRAMS}:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": str(_PROGRAMS),
            "SGE_ROOT": str(folder),
            "SGE_QMASTER_PORT": "6444",
            "SGE_EXECD_PORT": "6445",
            "SGE_ND": "1",  # stay in the foreground
        }
        self._spool()
        self.start_daemon("sge_qmaster")
        until(lambda: self.output_of("qconf", "-sh", check=False), 60, pause=0.2)
        self.output_of("qconf", "-as", HOST)
        prompt = dict.fromkeys(("flush_submit_sec", "flush_finish_sec"), 1)
        scheduler = self._edited(
            self.output_of("qconf", "-ssconf"),
            **prompt,
            schedule_interval="0:0:1",
            job_load_adjustments="NONE",
            report_pjob_tickets="FALSE",
            schedd_job_info="false",
        )
        self.output_of("qconf", "-Msconf", scheduler)
        queue = self._edited(
            self.output_of("qconf", "-sq"),
            qname="all.q",
            hostlist=HOST,
            slots=SLOTS,
            load_thresholds="NONE",
            pe_list="NONE",
        )
        self.output_of("qconf", "-Aq", queue)
        self.start_daemon("sge_execd")
        until(lambda: not self.output_of("qselect", "-qs", "u", check=False), 60, pause=0.2)

    def _spool(self) -> None:
        folder, database = self.folder, self.folder / "database"
        for each in (self._common, database, folder / "master", folder / "hosts"):
            each.mkdir(parents=True)
        for name in ("bin", "lib", "util", "utilbin"):
            (folder / name).symlink_to(Path("/var/lib/gridengine", name))
        (self._common / "act_qmaster").write_text(f"{HOST}\n")
        self._edited(
            (_DEFAULTS / "default-bootstrap").read_text(),
            admin_user="none",
            binary_path=folder / "bin",
            qmaster_spool_dir=folder / "master",
            spooling_params=database,
        ).rename(self._common / "bootstrap")
        self.output_of("spoolinit", "berkeleydb", "libspoolb", database, "init")
        settings = self._edited(
            (_DEFAULTS / "default-configuration").read_text(),
            **dict.fromkeys(("min_uid", "min_gid"), 0),
            execd_spool_dir=folder / "hosts",
            reporting_params="accounting=true accounting_flush_time=00:00:00",
        )
        resources = _DEFAULTS / "util/resources"
        self.output_of("spooldefaults", "configuration", settings)
        self.output_of("spooldefaults", "complexes", resources / "centry")
        self.output_of("spooldefaults", "usersets", resources / "usersets")
        self.output_of("spooldefaults", "managers", "root")

    def _edited(self, listing: str, **changes: object) -> Path:
        lines = (line for line in listing.splitlines() if line.strip() and line[0] != "#")
        kept = [line for line in lines if line.split()[0] not in changes]
        path = self.folder / "edited"
        path.write_text("\n".join([*kept, *(f"{k} {v}" for k, v in changes.items()), ""]))
        return path

    @staticmethod
    def is_installed() -> bool:
        return all((_PROGRAMS / name).exists() for name in ("sge_qmaster", "sge_execd", "qsub"))

    def version(self) -> str:
        return self.output_of("qstat", "-help").split()[1]

    def submit(self, command: Sequence[str], members: int = 1, output: str = os.devnull) -> None:
        array = ["-t", f"1-{members}"] * (members > 1)
        direct = "-b", "y", "-shell", "no", "-j", "y"
        self.output_of("qsub", *array, *direct, "-o", output, *command)
        self.submitted += members

    def finish(self) -> None:
        # After a record's end time come its failure code and exit status.
        self.await_lines(self._common / "accounting", r"(?m)^(?:[^:]*:){11}0:0:")
