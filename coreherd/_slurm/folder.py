"""The folder of Slurm's commands.

It is written on first use, since a wheel can name its interpreter only in programs that it puts on
PATH, where these would hide a real Slurm.
"""

import contextlib
import os
import sys
import zlib

from coreherd_shared.errors import CoreherdError

COMMANDS = ("sbatch", "srun", "salloc", "squeue", "scancel", "sacct", "scontrol", "sinfo")


def commands_folder() -> str:
    """Inside a virtual environment, for all its users; failing that, among the user's own data."""
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    own = f"{data}/coreherd/slurm-{zlib.crc32(os.fsencode(sys.prefix)):08x}"
    if sys.prefix != sys.base_prefix:
        with contextlib.suppress(OSError):
            return _fill(f"{sys.prefix}/libexec/coreherd-slurm")
    try:
        return _fill(own)
    except OSError as error:
        raise CoreherdError(
            f"cannot write {own}: {error.strerror}; set XDG_DATA_HOME to a folder of yours"
        ) from None


def _fill(folder: str) -> str:
    import shlex

    python = sys.executable
    # The kernel would cut the path at a space.
    start = python if shlex.quote(python) == python else f"/usr/bin/env -S {shlex.quote(python)}"
    text = os.fsencode(f"#!{start} -EP\nfrom coreherd._slurm.main import main\nmain()\n")
    for path in (f"{folder}/{name}" for name in COMMANDS):
        with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
            if file.read() == text:
                continue
        os.makedirs(folder, exist_ok=True)
        draft = f"{path}.{os.getpid()}"  # another shell may be running the command
        with open(draft, "wb") as written:
            written.write(text)
        os.chmod(draft, 0o755)
        os.replace(draft, path)
    return folder
