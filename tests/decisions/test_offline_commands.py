import json
import sys
import warnings

import pytest

from coreherd._cli.main import main
from coreherd._cli.picture import draw_plan
from tests.decisions.sites import cluster_of, hosts_with_slots, ledger, plan, request
from tests.support import EXAMPLE_SITE


@pytest.fixture
def coreherd(monkeypatch, capsys):
    def run(words, path=EXAMPLE_SITE):
        monkeypatch.setattr(sys, "argv", ["coreherd", *words.split(), str(path)])
        with warnings.catch_warnings():
            status = main()
        return status, *capsys.readouterr()

    return run


def test_the_picture_shows_ranks_and_why_other_cores_are_not_used():
    site = '[cluster_hosts.a]\nhosts = "n1"\ntopology = "2x4x2"\nreserved_cpus = "0"'
    answer = plan(cluster_of(site, n1=ledger(held_cpus=frozenset({8}))), tasks=2, threads=2)
    assert "\n".join(draw_plan(answer, request(threads=2), 80, colour=False)).split("\n")[2:] == [
        "n1: ranks 0-1",
        "  socket 0",
        "    cpu        0  2  4  6",
        "    thread 0   r  0  0  .",
        "    thread 1   r  -  -  .",
        "  socket 1",
        "    cpu        8 10 12 14",
        "    thread 0   x  1  1  .",
        "    thread 1   x  -  -  .",
        "",
        "Each column is a core; numbers are ranks.",
        ". free   - held, left idle   x another job's   r reserved",
    ]


def test_a_large_picture_wraps_and_leaves_hosts_out():
    answer = plan(cluster_of(hosts_with_slots(*[1] * 10)), tasks=10)
    lines = "\n".join(draw_plan(answer, request(), 30, colour=False)).split("\n")
    assert max(len(line) for line in lines if line.startswith("  ")) <= 30
    assert "and n[9-10]; --json lists every task" in lines


def test_plan_as_json(coreherd):
    status, out, _ = coreherd("plan -n 12 --pe mpi4 --tag AVX2 --json --config")
    answer = json.loads(out)
    assert (status, answer["fits"], answer["queues"], answer["reasons"]) == (0, True, ["cpu"], [])
    fixed = {"rank": 4, "host": "node02", "cpus": [0], "gpus": []}
    assert fixed.items() <= answer["tasks"][4].items()


@pytest.mark.parametrize(
    ("words", "status", "expected"),
    [
        ("plan -n 2 -c 10 --config", 0, "node01: ranks 0-1"),
        ("plan -n 6 --pe mpi4 --config", 1, "4 or 8"),
        ("plan --pe mpi5 --config", 2, "did you mean 'mpi4'"),
        ("config check", 0, "is valid"),
        ("config show --host node03 --config", 0, "4294967296 (4G)"),
        ("config show --host node3 --config", 2, "did you mean 'node03'"),
    ],
)
def test_exit_statuses(coreherd, words, status, expected):
    found, out, err = coreherd(words)
    assert found == status
    assert expected in (err if status == 2 else out)


def test_config_check_counts_the_errors(coreherd, tmp_path):
    path = tmp_path / "bad.toml"
    path.write_text('[global]\nslots = "many"\n"\\u001b[2J" = 1')
    status, out, err = coreherd("config check", path)
    assert (status, out) == (2, f"{path} has 2 errors\n")
    assert "\x1b" not in err


def test_config_show_spells_smt_as_the_file_does(coreherd):
    _, table, _ = coreherd("config show --host node01 --config")
    assert ["default_smt", "off"] in [line.split()[:2] for line in table.splitlines()]
