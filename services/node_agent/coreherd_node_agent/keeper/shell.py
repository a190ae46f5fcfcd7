"""Starting a task as its owner's shell would, whatever state the daemons were started in."""

import contextlib
import errno
import os
import resource
import shutil
import signal
from collections.abc import Mapping, Sequence

from coreherd_shared.jobs import EXIT_OWN_FAILURE, JobSpec

_EXIT_NOT_FOUND = 127
_EXIT_NOT_EXECUTABLE = 126
_RESETTABLE = tuple(map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}))


class StartError(Exception):
    def __init__(self, reason: str, exit_code: int = EXIT_OWN_FAILURE) -> None:
        super().__init__(reason)
        self.exit_code = exit_code


def become_owner(spec: JobSpec) -> None:
    """Tasks inherit all this from the keeper."""
    if spec.uid != os.geteuid():
        raise StartError(f"this host runs jobs only for uid {os.geteuid()}")
    os.umask(spec.umask)
    with contextlib.suppress(PermissionError):  # only root may be less nice than its parent
        os.setpriority(os.PRIO_PROCESS, 0, spec.niceness)
    for name, soft, hard in spec.limits:
        _set_limit(getattr(resource, name), soft, hard)
    try:
        os.chdir(spec.directory)
    except OSError as error:
        raise StartError(f"cannot enter {spec.directory}: {error.strerror}") from None


def _set_limit(limit: int, soft: int, hard: int) -> None:
    """As near as the shepherd's own hard limit allows."""
    try:
        resource.setrlimit(limit, (soft, hard))
    except ValueError:
        ceiling = resource.getrlimit(limit)[1]
        resource.setrlimit(limit, (soft if 0 <= soft <= ceiling else ceiling, ceiling))


def find_program(name: str, environment: Mapping[str, str]) -> str:
    """On the job's PATH; posix_spawnp would search the daemon's."""
    found = name if "/" in name else shutil.which(name, path=environment.get("PATH", os.defpath))
    if not found or not os.path.exists(found):
        nearby = f"; for the file in this folder, write ./{name}" if os.path.isfile(name) else ""
        raise StartError(f"{name}: command not found{nearby}", _EXIT_NOT_FOUND)
    return found


def interpreter_of(script: bytes) -> list[str]:
    """Read as the kernel would, so that the script's copy may lie on a noexec file system."""
    first_line = os.fsdecode(script.partition(b"\n")[0])
    named = first_line[2:].strip().split(None, 1) if first_line.startswith("#!") else []
    return named or ["/bin/sh"]


def bind_to(cpus: set[int]) -> None:
    """A task inherits the mask, so not one of its instructions runs elsewhere."""
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, cpus)
    # The kernel silently drops CPUs that are offline or outside our cpuset.
    if refused := cpus - os.sched_getaffinity(0):
        raise StartError(f"cannot bind to CPU {min(refused)}; it is offline or not ours")


def spawn(
    program: str, argv: Sequence[str], environment: Mapping[bytes, bytes], stdio: Sequence[int]
) -> int:
    try:
        return os.posix_spawn(
            program,
            list(argv),
            environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, source, to) for to, source in enumerate(stdio)],
            setpgroup=0,  # or its `kill 0` would reach the keeper
            setsigmask=(),
            setsigdef=_RESETTABLE,
        )
    except OSError as error:
        if error.errno == errno.ENOEXEC and program != "/bin/sh":
            return spawn("/bin/sh", ["sh", program, *argv[1:]], environment, stdio)
        if error.errno == errno.ENOENT:
            reason = f"{argv[0]}: its interpreter is missing, or its #! line ends in CRLF"
            raise StartError(reason, _EXIT_NOT_FOUND) from None
        raise StartError(f"{argv[0]}: {error.strerror}", _EXIT_NOT_EXECUTABLE) from None
