"""MPI in jobs that have Slurm's variables, which the libraries would otherwise obey."""

from pathlib import Path

import pytest

from tests.mpi.libraries import completed, reports
from tests.system.slurm import Slurm

AS_ROOT = "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"


@pytest.mark.parametrize(
    ("launcher", "size"),
    [
        ("mpirun", 2),
        ("srun", 2),
        ("srun -n 1", 1),
        ("", 1),
        (f"srun -n 1 env {AS_ROOT} mpirun -n 1", 1),
    ],
)
def test_one_world(pair, library, launcher, size):
    Path("job.sh").write_text(
        "#!/bin/bash -e\n#SBATCH -N 2 --ntasks-per-node=1\n"
        f'[ "$SLURM_JOBID" ]\n{launcher} {library.probe}\n'
    )
    output, _ = completed(Slurm(pair, library.variables["PATH"]).sbatch("job.sh"))
    assert [(each["rank"], each["size"]) for each in reports(output)] == [
        (rank, size) for rank in range(size)
    ]
