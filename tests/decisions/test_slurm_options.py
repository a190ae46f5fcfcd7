"""What Slurm's options become."""

import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coreherd import InvalidRequestError, _options, _script
from coreherd._slurm import times, translation
from coreherd._slurm.ids import parse_ids
from coreherd._slurm.job_flags import SBATCH, SRUN
from coreherd._slurm.sbatch import directives
from coreherd_gateway.options import parse_options, request_from
from coreherd_shared import slurm
from coreherd_shared.jobs import JobSpec

SCRIPT = (
    "#!/bin/sh\n#SBATCH -n4 -J 'a b' # it's a remark\n\n##SBATCH -N 9\n#SBATCH --mem 1G\ntrue\n"
)
ALL_CARDS = {"gpu_bind": "none"}


def for_job(line):
    options = translation.for_job(SBATCH.parse_options(shlex.split(line)))
    request_from(parse_options(_options.sendable(options)))
    return options


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-Jx --job x --job-name=y", {"name": "y"}),
        ("-HQn2", {"hold": True, "tasks": 2}),
        ("-A a -q b --comment=c --wckey d -k --no-requeue -t 0 --gres=none", {}),
        ("-N 2-4", {"nodes": 2}),
        ("-N 2-4 -n 6 --ntasks-per-node=2", {"nodes": 3, "tasks": 6, "tasks_per_node": 2}),
        ("-N 4 -n 2", {"nodes": 2, "tasks": 2}),
        ("-N 2 -n 2 --ntasks-per-node=8", {"nodes": 2, "tasks": 2}),
        ("-w 'n[1-3]'", {"nodes": 3, "hosts": "n[1-3]"}),
        ("--mem=500", {"memory_per_node": "500M"}),
        ("--mem=1025kb", {"memory_per_node": "2M"}),
        ("--mem=0", {"exclusive": True}),
        ("--mem-per-cpu=2g -c 3", {"memory": "6144M", "threads": 3}),
        ("-C 'avx2&ib'", {"tags": ["avx2", "ib"]}),
        ("--gres=gpu", {"gpus_per_node": 1, **ALL_CARDS}),
        ("--gres=gpu:a100:2", {"gpus_per_node": 2, "gpu_model": "a100", **ALL_CARDS}),
        ("--gres=gpu:1 -n 4", {"gpus_per_node": 1, "tasks": 4, "gpu_mode": "shared"}),
        ("-G 4 -N 2", {"gpus_per_node": 2, "nodes": 2, **ALL_CARDS}),
        ("--gpus-per-task=1 -n 2", {"gpus_per_task": 1, "tasks": 2}),
        (
            "-G 2 --cpus-per-gpu=3 --mem-per-gpu=1G",
            {"gpus": 2, "threads": 6, "memory_per_node": "2048M", **ALL_CARDS},
        ),
        ("-L matlab:2 --gres=fpga", {"complexes": {"fpga": 1, "matlab": 2}}),
        ("-d afterok:1:2_3,afternotok:4", {"after": ["1", "2.3"], "after_failure": ["4"]}),
        ("-d 7000000012", {"after_any": ["7.12"]}),
        ("--signal=USR2@90 -t 5", {"signal": "steps:USR2@90s", "time": "5m"}),
        ("--signal B:USR1", {"signal": "USR1@60s"}),
        ("--nice", {"priority": -100}),
        ("--hint=nomultithread -m block:cyclic", {"smt": "off", "distribute": "cyclic"}),
        ("--mail-user=a@b.c --mail-type=begin", {}),
        ("--mail-user=a@b.c --mail-type=begin,end", {"mail": "a@b.c"}),
    ],
)
def test_options(line, expected):
    assert for_job(line) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--reservation=r", "cannot honour --reservation"),
        ("-O", "cannot honour --overcommit"),
        ("--begin=now+1hour", "cannot honour --begin=now"),
        ("-C 'a|b'", "cannot honour --constraint"),
        ("-d aftercorr:1", "cannot honour --dependency=aftercorr"),
        ("-d afterok:1?afterok:2", "cannot honour --dependency"),
        ("-m cyclic", "cannot honour --distribution=cyclic"),
        ("--exclusive=user", "cannot honour --exclusive=user"),
        ("-G 3 -N 2", "use --gpus-per-node"),
        ("--gres=gpu:a:1,gpu:b:1", "several kinds of GPU"),
        ("--partiton=a", "did you mean 'partition'"),
        ("--ntask 2", "ambiguous; write .*--ntasks"),
        ("--hold=1", "takes no value"),
        ("-t", "--time needs a value"),
        ("-t 2h", "--time: '2h' is not a time"),
        ("--mem=1.5G", "--mem: '1.5G' is not a size"),
        ("--mem=1 --mem-per-cpu=1", "not both"),
        ("-n 0", "--ntasks: 0 is too small"),
        ("-a 1000000000", "must be below"),
    ],
)
def test_refusals_name_the_option(line, expected):
    with pytest.raises(InvalidRequestError, match=expected):
        for_job(line)


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("5", 5), ("1:01", 2), ("1:30:00", 90), ("2-3", 3060), ("0-1:2", 62), ("0-0:0:1", 1)],
)
def test_times(text, minutes):
    assert times.parse_minutes(text) == minutes


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-p p --mem=1G --exclusive -u --cpu-bind=q --input none", {}),
        ("--gres=gpu:a100:1 -n 2", {"tasks": 2, "gpus_per_node": 1, **ALL_CARDS}),
        ("--gres=none", {"gpus": 0}),
        ("--ntasks-per-node=1", {"nodes": 2, "tasks_per_node": 1}),
        ("-N 2", {"nodes": 2, "tasks": 8}),
        ("-N 1", {"nodes": 1}),
        ("--cpu_bind=verbose,cores --mpi=pmi2", {"bind": "core", "mpi": "pmi"}),
    ],
)
def test_a_step_has_the_rest_from_its_job(line, expected):
    job = {"SLURM_JOB_NUM_NODES": "2", "SLURM_NTASKS": "8"}
    assert translation.for_step(SRUN.parse_options(line.split()), job) == expected


@pytest.mark.parametrize(
    "saved", [SCRIPT, "\ufeff" + SCRIPT, "\n" + SCRIPT, SCRIPT.replace("\n", "\r\n")]
)
def test_a_script_reads_the_same_however_it_was_saved(tmp_path, saved):
    (path := tmp_path / "job.sh").write_bytes(saved.encode())
    found = directives(_script.load(path), "job.sh")
    assert found == {"ntasks": "4", "job-name": "a b", "mem": "1G"}
    assert "mem" not in translation.overlay(found, {"mem-per-cpu": "1"})


@pytest.mark.parametrize("text", ["true\n#SBATCH -n 2", "\n #SBATCH -n 2", "\n#sbatch -n 2"])
def test_lines_that_slurm_ignores_are_warned_of(text):
    with pytest.warns(UserWarning, match=r"job\.sh:2: .*ignored"):
        assert directives(text.encode(), "job.sh") == {}


@pytest.mark.parametrize("line", ["-t = 5", "-t 2h", "--bb=x", "hetjob", "-J 'a"])
def test_a_wrong_directive_has_its_place(line):
    with pytest.raises(InvalidRequestError, match=r"^job\.sh:2: "):
        directives(f"#!/bin/sh\n#SBATCH {line}\n".encode(), "job.sh")


def test_ids():
    assert parse_ids(["7,8_2,", "9_[1-3:2,5%2]", "7000000012"]) == [
        *((7, None), (8, 2), (9, 1), (9, 3), (9, 5), (7, 12))
    ]


def test_paths():
    spec = JobSpec(("true",), "name", 0, "user", "/")
    pattern = "%x %u %A %3a %j %t %N %% %z {job}"
    assert slurm.fill_pattern(spec, pattern, 7, 12, 1, "h") == (
        "name user 7 012 7000000012 1 h % %z {job}"
    )
    assert slurm.fill_pattern(spec, r"\%j", 7, None, 0, "h") == "%j"


def test_a_node_list_keeps_the_order_of_ranks():
    assert [slurm.node_list(hosts) for hosts in (["n1", "n2"], ["n2", "n1"])] == ["n[1-2]", "n2,n1"]


FLAGS = "nodes ntasks nodelist gres gpus mem mem-per-gpu dependency signal time nice licenses array"
PIECES = [*"012-:,@[]_ ²", "gpu", "afterok", "9" * 30]


@settings(max_examples=300)
@given(
    st.dictionaries(
        st.sampled_from(FLAGS.split()), st.lists(st.sampled_from(PIECES), max_size=4).map("".join)
    )
)
def test_any_values_give_coreherds_options_or_an_error(typed):
    try:
        options = translation.for_job(typed)
    except InvalidRequestError:
        return
    assert options.keys() <= _options.JobOptions.__annotations__.keys()
