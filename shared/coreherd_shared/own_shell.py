"""What a process passes on to those that it starts."""

import os
import resource

from coreherd_shared.errors import InvalidRequestError

_LIMITS = ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "STACK")


def describe_shell() -> dict[str, object]:
    try:
        directory = os.getcwd()
    except FileNotFoundError:
        raise InvalidRequestError("the present folder has been deleted; cd to another") from None
    # os.umask can read it only by changing it, which other threads would see.
    with open("/proc/self/status", "rb") as status:
        umask = next(int(line.split()[1], 8) for line in status if line.startswith(b"Umask:"))
    names = (f"RLIMIT_{name}" for name in _LIMITS)
    return {
        "directory": directory,
        "environment": dict(os.environ),
        "umask": umask,
        "niceness": os.nice(0),
        "limits": [(name, *resource.getrlimit(getattr(resource, name))) for name in names],
    }
