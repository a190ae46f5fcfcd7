"""What a person sees on a real terminal."""

import re
import shutil
import signal
from pathlib import Path

import pytest

from tests.support import wait_until
from tests.system.cluster import COREHERD, running, until_exists
from tests.terminal import Terminal

NASTY = "\x1b[2J\x9b[red]\n"
SHOWN = "\\x1b[2J\\x9b"


def sleeper(site, **options):
    return site.herd.submit(["sleep", "600"], output="/dev/null", **options)


def test_top_shows_cores_by_job_and_follows_keys_size_and_time(site):
    wide = sleeper(site, tasks=2, threads=9, hosts="node01", name="wide")
    running(wide)
    sleeper(site, threads=4, hosts="node01", name=NASTY)
    with Terminal([COREHERD, "top"], site.environment, 140, 20) as terminal:
        text = terminal.shows("5 hosts, 18/100 cores in use", "RUNNING 1", "WAITING 1", "q quit")
        letter = re.search(rf"^(\w) {wide.id} +wide", text, re.MULTILINE)[1]
        assert f"node01  up  {letter * 9}. {letter * 9}.\n" in text
        assert re.search(rf"{re.escape(SHOWN)}.*queue cpu: .*free", text)
        assert terminal.cell(letter * 9).bg == terminal.cell(f"{letter} {wide.id}").bg != "default"

        terminal.type("/highmem\n")
        assert "node02" not in terminal.shows("1, matching highmem", "fat01", "RUNNING 0, on these")
        terminal.type("\x1b")
        terminal.resize(30, 11)
        terminal.shows("[HOSTS] 1-2 of 5, a mark is 2", f"node01  up  {letter * 5} {letter * 5}")
        terminal.type("\x1b[F")
        terminal.shows("4-5 of 5", "node04")
        terminal.type("k\t")
        terminal.shows("3-4 of 5", "[RUNNING] 0")

        wide.cancel()
        terminal.shows("4/100 cores", "WAITING 0")
        assert not terminal.echoes
        terminal.type("q")
        assert (terminal.status(), terminal.echoes) == (0, True)
        assert b"\x1b[2J\xc2\x9b" not in terminal.received


def test_top_without_colour_and_when_it_is_killed(site):
    running(sleeper(site, name="plain"))
    with Terminal([COREHERD, "top"], site.environment | {"NO_COLOR": "1"}) as terminal:
        terminal.shows("plain", "q quit")
        cells = [cell for row in terminal.screen.buffer.values() for cell in row.values()]
        assert {(cell.fg, cell.bg) for cell in cells} == {("default", "default")}
        terminal.process.send_signal(signal.SIGTERM)
        assert (terminal.status(), terminal.echoes) == (130, True)


def test_pipes_get_plain_lines_and_names_stay_harmless(site):
    job = sleeper(site, name=NASTY, hold=True)
    for words in (["top"], ["jobs"], ["show", job]):
        printed = site.cli(*words).stdout
        assert SHOWN in printed
        assert printed.replace("\n", "").isprintable()
        assert re.search(r"it is held by its owner; .* lets it go$", printed, re.MULTILINE)
    assert "WAITING 0, of nobody" in site.cli("top", "-u", "nobody").stdout


def test_a_table_fits_a_narrow_terminal(site):
    with Terminal([COREHERD, "hosts"], site.environment, 40, 60) as terminal:
        assert terminal.status() == 0
    lines = terminal.received.decode().splitlines()
    assert max(map(len, lines)) <= 40
    assert set(" ".join(lines).split()) == set(site.cli("hosts").stdout.split())


def test_wait_draws_a_bar_for_an_array_only_on_a_terminal(site):
    script = f"case $COREHERD_INDEX in 1) exit 3;; 4) {until_exists('go')};; esac"
    job = site.herd.submit(["sh", "-c", script], array="1-4", output="/dev/null")
    with Terminal([COREHERD, "wait", job], site.environment) as terminal:
        terminal.shows("━", "3/4, 1 failed, about ", "left, 1 running")
        Path("go").touch()
        assert terminal.status() == 3
        assert terminal.text().split("\n")[0].endswith("━ 4/4, 1 failed")
    assert site.cli("wait", job, status=3).stderr.count("\n") == 1


SHELLS = {
    "bash": (["bash", "--norc", "+o", "history"], ""),
    "zsh": (["zsh", "-f"], "autoload compinit; compinit -uD; "),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_in_a_real_shell(site, shell):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    command, prelude = SHELLS[shell]
    Path("solver.sh").touch()
    path = f"{Path(COREHERD).parent}:{site.environment['PATH']}"
    with Terminal(command, site.environment | {"PATH": path}, 200) as terminal:
        terminal.type(f"{prelude}source <(coreherd completion {shell}); echo $((6 * 7))ready\n")
        terminal.shows("42ready")
        terminal.type("coreherd bat\t-q hi\t--distribute=cy\tsol\t")
        expected = "coreherd batch -q highmem --distribute=cyclic solver.sh"
        wait_until(terminal.text, lambda text: text.endswith(expected))
