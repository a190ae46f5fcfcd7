"""Thread counts and OpenMP's pinning."""

import ctypes.util
import sys

import pytest

from coreherd_node_agent.hardware import discover

CHILDREN = """
import ctypes, subprocess
ctypes.CDLL("libgomp.so.1")
for _ in range(4):
    subprocess.run(["env", "-i", "nproc"])
"""


def variables(cluster, *options):
    lines = cluster.cli("run", *options, "--", "env").stdout.splitlines()
    found = dict(line.partition("=")[::2] for line in lines)
    return {name: found.get(f"{name}_NUM_THREADS") for name in ("OMP", "OPENBLAS", "MKL")}


def test_counts_are_set_unless_the_user_has_a_say(site):
    assert variables(site, "-c", 3) == {"OMP": "3", "OPENBLAS": "3", "MKL": "3"}
    assert variables(site, "-c", 3, "--env", "MKL_NUM_THREADS=1")["MKL"] == "1"
    own = variables(site, "-c", 3, "--env", "OMP_NUM_THREADS=2")
    assert own == {"OMP": "2", "OPENBLAS": None, "MKL": None}
    assert set(variables(site, "--thread-variables", "off").values()) == {None}


@pytest.mark.parametrize(("options", "cpus"), [([], "2"), (["--pin-threads", "on"], "1")])
def test_a_python_programs_children_are_not_piled_on_one_core(machine, two_cores, options, cpus):
    if not ctypes.util.find_library("gomp"):
        pytest.skip("needs libgomp")
    done = machine.cli("run", "-c", 2, *options, "--", sys.executable, "-c", CHILDREN)
    assert done.stdout.split() == [cpus] * 4


def test_usable_cores_follow_the_most_specific_setting(own_cluster, two_cores, tmp_path):
    first, second, *rest = (core.id for core in discover().topology.cores)
    host = own_cluster.herd.hosts()[0].name

    def all_but(cpu):
        return " ".join(str(each) for each in (first, second, *rest) if each != cpu)

    settings = {
        "global": ("inherit", first),
        "[@some]": (f"inherit,[@some={all_but(second)}]", second),
        f"[{host}]": (f"inherit,[@some={all_but(second)}],[{host}={all_but(first)}]", first),
    }
    for origin, (setting, cpu) in settings.items():
        (tmp_path / "site.toml").write_text(
            f'hostgroups.some = ["{host}"]\nglobal.reserved_cpus = "{all_but(first)}"\n'
            f'[cluster_hosts.all]\nhosts = ["{host}"]\nreserved_cpus = "{setting}"\n'
        )
        own_cluster.herd.apply_config("site.toml")
        done = own_cluster.cli(
            "run", "-n", "1-99", "--", "grep", "Cpus_allowed_l", "/proc/self/status"
        )
        assert done.stdout.split()[1:] == [str(cpu)]
        assert origin in own_cluster.herd.settings(host)["reserved_cpus"].origin
