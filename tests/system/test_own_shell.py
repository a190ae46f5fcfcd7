"""A job behaves as if started in its owner's shell, however the daemons were started."""

import os
import resource
import signal
from pathlib import Path

import pytest

from tests.system.cluster import Cluster


@pytest.fixture(scope="module")
def _odd(tmp_path_factory):
    def be_odd():
        os.umask(0o077)
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (200, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
        )
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGCHLD):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2, signal.SIGTERM])

    cluster = Cluster(tmp_path_factory.mktemp("odd"))
    environment = cluster.environment | {"DAEMONS_SECRET": "1"}
    cluster.cli("up", "--detach", env=environment, preexec_fn=be_odd, cwd="/")
    yield cluster
    cluster.herd.down()


@pytest.fixture
def odd(_odd):
    yield _odd
    _odd.settle()


def test_signals_are_neither_blocked_nor_ignored(odd):
    lines = odd.cli("run", "--", "grep", "^Sig[BI]", "/proc/self/status").stdout.splitlines()
    standard_signals = 2**31 - 1
    assert [int(line.split()[1], 16) & standard_signals for line in lines] == [0, 0]


def test_no_descriptor_is_inherited(odd):
    job = odd.herd.submit(["ls", "/proc/self/fd"])
    job.wait(30)
    assert b"".join(job.logs()).split() == [b"0", b"1", b"2", b"3"]  # 3 is ls's own


def test_umask_limits_and_niceness_are_each_submitters(odd):
    def submit_with(umask, files, niceness):
        def prepare():
            os.umask(umask)
            os.nice(niceness)
            resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))

        job = odd.cli("submit", "--", "sh", "-c", "umask; ulimit -n; nice", preexec_fn=prepare)
        (path,) = odd.herd.job(job.stdout).wait(30).output_files
        return Path(path).read_text().split(), Path(path).stat().st_mode & 0o777

    base = os.nice(0)
    assert submit_with(0o027, 300, 3) == (["0027", "300", str(min(19, base + 3))], 0o640)
    assert submit_with(0o002, 500, 0) == (["0002", "500", str(base)], 0o664)


def test_variables_and_arguments_arrive_unchanged(odd):
    odd_bytes = b"caf\xe9 $(id) 'x'\n"
    environment = {**odd.environment, "ODD": os.fsdecode(odd_bytes), "COREHERD_INDEX": "5"}
    script = 'printf %s "$ODD" "$1" "$DAEMONS_SECRET$COREHERD_INDEX"'
    command = ["sh", "-c", script, "sh", os.fsdecode(odd_bytes)]
    assert (
        odd.cli("run", "--", *command, env=environment, text=False, input=b"").stdout
        == odd_bytes * 2
    )


def test_the_command_is_found_on_the_jobs_path(odd, tmp_path):
    tool = tmp_path / "bin/my-tool"
    tool.parent.mkdir()
    tool.write_text("pwd\n")  # no #! line: a shell would still run it
    tool.chmod(0o755)
    path = f"PATH={tool.parent}:/usr/bin:/bin"
    done = odd.cli("run", "--env", path, "--chdir", "bin", "--", "my-tool")
    assert done.stdout == f"{tool.parent}\n"


@pytest.mark.parametrize("locale", [{}, {"LC_CTYPE": "C"}, {"LC_CTYPE": "C.UTF-8"}])
def test_the_locale_that_python_gives_itself_is_not_passed_on(odd, locale):
    environment = {"COREHERD_DIR": str(odd.directory), **locale}
    done = odd.cli("run", "--", "/bin/sh", "-c", 'printf %s "${LC_CTYPE-unset}"', env=environment)
    assert done.stdout == locale.get("LC_CTYPE", "unset")
