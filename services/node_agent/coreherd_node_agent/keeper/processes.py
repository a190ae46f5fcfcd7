"""Finding and ending processes."""

import contextlib
import ctypes
import os
import signal
from collections.abc import Collection, Iterable

import psutil

# In each task's environment, for the day that its keeper and its shepherd are both gone.
MARKER = "COREHERD_ASSIGNMENT"
# Tells the processes of one step from the rest of their job.
SPAWN = "COREHERD_SPAWN"
_PR_SET_CHILD_SUBREAPER = 36
_libc = ctypes.CDLL(None, use_errno=True)


def adopt_orphans() -> None:
    """Descendants that lose their parent become our children, however they detach themselves."""
    if _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def reap() -> tuple[list[tuple[int, int]], bool]:
    """Children that have exited, each with its code (-N for signal N), and whether any is left."""
    exited = []
    try:
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            exited.append((child[0], os.waitstatus_to_exitcode(child[1])))
    except ChildProcessError:
        return exited, False
    return exited, True


def descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def spawned(spawn_id: str, tasks: Collection[int]) -> list[psutil.Process]:
    """The tasks and their descendants, with orphans that still bear the mark."""
    found = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if child.pid in tasks or child.environ().get(SPAWN) == spawn_id:
                found += [child, *child.children(recursive=True)]
    return found


def marked(marker: str) -> list[psutil.Process]:
    everyone = psutil.process_iter(["environ"])
    return [each for each in everyone if (each.info["environ"] or {}).get(MARKER) == marker]


def send_signal(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)
