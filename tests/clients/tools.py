"""The workflow tools. Each installs itself in an environment of its own, without coreherd."""

import subprocess
import sys

from tests.support import CHECKOUT

REQUIREMENTS = {
    "submitit": ["submitit==1.5.4"],
    "dask": ["dask-jobqueue==0.9.0"],
    "snakemake": [
        "snakemake==9.27.2",
        "snakemake-executor-plugin-slurm==2.8.0",
        "snakemake-executor-plugin-slurm-jobstep==0.6.1",
    ],
    "parsl": ["parsl==2026.10.26"],
    "psij": ["psij-python==0.9.11"],
}


def installed(tool):
    """Its folder of programs."""
    home, wanted = CHECKOUT / ".tools/clients" / tool, REQUIREMENTS[tool]
    stamp = home / ".installed"
    if not (stamp.exists() and stamp.read_text().split() == wanted):
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", *wanted], check=True)
        stamp.write_text(" ".join(wanted))
    return home / "bin"
