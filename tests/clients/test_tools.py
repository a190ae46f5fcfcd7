"""Unmodified workflow tools on Slurm's commands. `-k submitit` chooses one."""

import os
import shlex
from pathlib import Path

import pytest

from tests.clients.tools import installed
from tests.system.slurm import Slurm

pytestmark = pytest.mark.timeout(1200)
PROOFS = Path(__file__).with_name("proofs")
SNAKEMAKE = (
    f"snakemake -s {shlex.quote(str(PROOFS / 'Snakefile'))} --executor slurm --jobs 4 "
    "--slurm-init-seconds-before-status-checks 1 --seconds-between-status-checks 1"
)


def with_tool(cluster, tool):
    slurm = Slurm(cluster, f"{installed(tool)}:{os.environ['PATH']}")
    slurm.environment["HOME"] = os.getcwd()
    return slurm


def prove(cluster, tool):
    """Returns the jobs that it made, once the queue has emptied by itself."""
    before = {job.id for job in cluster.herd.jobs(all=True)}
    slurm = with_tool(cluster, tool)
    slurm.run(shlex.join(["python", str(PROOFS / f"with_{tool}.py")]), timeout=400)
    slurm.until("squeue -h", [])
    return [job for job in cluster.herd.jobs(all=True) if job.id not in before]


def test_submitit(cluster):
    jobs = prove(cluster, "submitit")
    assert [(job.state, job.array) for job in jobs] == [
        ("completed", None),
        ("completed", "0-3%4"),
        ("completed", None),
        ("completed", None),
    ]
    assert "requeued" in [event.what for event in cluster.herd.job(jobs[-1].id).show().events]


def test_dask(cluster):
    jobs = prove(cluster, "dask")
    assert [job.name for job in jobs if job.started] == ["dask-worker"] * 2


def test_parsl(cluster):
    assert [job.state for job in prove(cluster, "parsl")] == ["cancelled"]


def test_psij(cluster):
    jobs = prove(cluster, "psij")
    # Its script exits with 0, and leaves the program's status in a file.
    assert [job.state for job in jobs] == ["completed", "completed", "cancelled"]


def test_snakemake_chains_rules(cluster):
    with_tool(cluster, "snakemake").run(f"{SNAKEMAKE} second.txt", timeout=400)
    first, second = map(cluster.herd.job, Path("second.txt").read_text().split())
    assert first.wait(30).ended <= second.wait(30).started


def test_snakemake_fails_with_a_rule(cluster):
    done = with_tool(cluster, "snakemake").run(f"{SNAKEMAKE} broken.txt", status=1, timeout=400)
    assert "SLURM status is: 'FAILED'" in done.stderr
    assert "Failed to retrieve" not in done.stderr


def test_snakemake_submits_an_array(cluster):
    parts = [f"part-{number}.txt" for number in range(3)]
    line = f"{SNAKEMAKE} --slurm-array-jobs=all -- {' '.join(parts)}"
    with_tool(cluster, "snakemake").run(line, timeout=400)
    assert sorted(Path(part).read_text() for part in parts) == ["1\n", "2\n", "3\n"]
