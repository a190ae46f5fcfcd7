"""Puts together what the gateway needs to make a job."""

import os
import resource
from collections.abc import Mapping, Sequence

from coreherd import _options, _script
from coreherd_shared.errors import InvalidRequestError

_LIMITS = ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "STACK")


def command_order(
    command: Sequence[_options.StrPath], options: Mapping[str, object]
) -> dict[str, object]:
    if isinstance(command, str):
        raise InvalidRequestError(f"give the command as a list, such as {command.split()!r}")
    words, given = list(map(str, command)), _options.sendable(options)
    _script.refuse_batch_script(words, str(given.get("chdir", "")))
    return _order(words, given, None)


def script_order(
    path: _options.StrPath, arguments: Sequence[str], options: Mapping[str, object]
) -> dict[str, object]:
    script, directives = _script.read_script(path)
    given = _options.merged(directives, _options.sendable(options))
    return _order([os.fspath(path), *map(str, arguments)], given, script)


def _order(command: list[str], options: object, script: bytes | None) -> dict[str, object]:
    return {
        "command": command,
        "options": options,
        "script": script,
        "shell": _this_shell(),
        "retry_key": os.urandom(16).hex(),
    }


def _this_shell() -> dict[str, object]:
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
