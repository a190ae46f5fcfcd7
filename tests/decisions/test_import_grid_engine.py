import re
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coreherd._importers.convert import convert, convert_files
from coreherd_shared.errors import ConfigError
from tests.decisions.imports import SAVED_AS, damaged, outcome, sample
from tests.decisions.sites import cluster_of, config_of, counts, plan, report_of

COMPLEXES = """#name shortcut type relop requestable consumable default urgency
virtual_free vf MEMORY <= YES YES 0 0
matlab ml INT <= YES JOB 0 0
fpga fpga BOOL == FORCED NO 0 0
chip chip RESTRING == YES NO NONE 0
mem_free mf MEMORY <= YES NO 0 0
slots s INT <= YES YES 1 1000
"""
GROUPS = """group_name @all
hostlist @big n1.lab.org n2.lab.org \\
         n5.lab.org
group_name @big
hostlist n3.lab.org n4.lab.org
"""
HOSTS = "".join(
    f"hostname n{number}.lab.org\ncomplex_values slots={slots},vf={free}\nprojects NONE\n"
    "load_values num_proc=16,m_socket=2, \\\n m_core=8,m_thread=16\n"
    for number, slots, free in [
        (1, 6, "2G"),
        (2, 8, "2G"),
        (3, 8, "4G"),
        (4, 8, "4096M"),
        (5, 8, "2G"),
    ]
)
CELL = f"""{COMPLEXES}{GROUPS}{HOSTS}hostname global
complex_values matlab=10,chip=zen4
#global:
mailer /bin/mail
#n1.lab.org:
mailer /opt/mail
pe_name four
allocation_rule $fill_up:4
name staff
type ACL
entries ana,@physics
qname all.q
hostlist @all
slots 8,[@big=4], [N5.lab.org=0]
pe_list four
h_rt 48::
user_lists staff
qname fpga.q
hostlist n1
seq_no 5
pe_list NONE
complex_values fpga=TRUE
"""
QUEUE = "group_name @a\nhostlist n1 n2\ngroup_name @b\nhostlist n2,n3\nqname q\nhostlist @a @b\n"
PES = "pe_name x\nallocation_rule 1\npe_name y\nallocation_rule 2\n"


def imported(text):
    result = convert({"cell": text})
    return tomllib.loads(result.text), "\n".join(result.warnings)


def test_a_cell():
    assert imported(CELL)[0] == {
        "hostgroups": {"all": ["@big", "n[1-2,5]"], "big": ["n[3-4]"]},
        "complexes": {
            "chip": {"type": "string"},
            "fpga": {"type": "bool"},
            "matlab": {"type": "int", "consumable": "job", "total": 10},
            "virtual_free": {"type": "memory", "consumable": "slot"},
        },
        "global": {"mailer": "/bin/mail", "complex_values": {"chip": "zen4"}},
        "cluster_hosts": {
            "all": {
                "hosts": ["n[1-5]"],
                "complex_values": {"virtual_free": "2G,[@big=4G]", "fpga": "none,[n1=true]"},
                "mailer": "inherit,[n1=/opt/mail]",
                "slots": "8,[n1=6]",
                "topology": "2x4x2",
            }
        },
        "pes": {"four": {"allocation_rule": "$fill_up:4"}},
        "queues": {
            "all.q": {
                "hosts": ["@all"],
                "slots": "8,[@big=4],[n5=0]",
                "pes": ["four"],
                "max_time": "2d",
                "users": ["ana"],
                "groups": ["physics"],
            },
            "fpga.q": {
                "hosts": ["n1"],
                "seq_no": 5,
                "pes": [],
                "tags": ["fpga"],
                "required_tags": ["fpga"],
            },
        },
    }


def test_jobs_are_placed_on_the_imported_cell():
    cluster = cluster_of(convert({"cell": CELL}).text)
    assert counts(cluster, tasks="4-99", pe="four") == [4, 8, 4, 4, 0]
    assert counts(cluster, tasks=8, pe="four", complexes="virtual_free=1G,matlab=9") == [
        0,
        0,
        4,
        4,
        0,
    ]
    assert (plan(cluster).queues, plan(cluster, tags=["fpga"]).queues) == (["all.q"], ["fpga.q"])


@pytest.mark.parametrize(
    "save",
    [
        *SAVED_AS.values(),
        lambda text: re.sub(r"(?m)^\w+ ", lambda key: key[0].upper(), text).replace("NONE", "none"),
    ],
    ids=[*SAVED_AS, "letter case"],
)
def test_it_reads_the_same_however_it_was_saved(tmp_path, save):
    (tmp_path / "cell").write_bytes(save(CELL).encode())
    assert convert_files([tmp_path / "cell"]).text == convert({"cell": CELL}).text


def test_the_order_of_files_does_not_matter():
    files = {"c": COMPLEXES, "g": GROUPS, "h": HOSTS, "q": "hostlist @big\nqname q"}
    assert convert(files) == convert(dict(reversed(files.items())))


@pytest.mark.parametrize(
    ("kind", "written", "expected"),
    [
        ("MEMORY", "2g", "2000000000B"),
        ("MEMORY", "1.5G", "1.5G"),
        ("MEMORY", "1500M", "1500M"),
        ("MEMORY", "1024", "1K"),
        ("INT", "0x10", 16),
        ("INT", "010", 8),
        ("RSMAP", "2(g0[memory=80G] g1[memory=80G])", 2),
        ("TIME", "1::61", "1h1m1s"),
        ("DOUBLE", "2.000000", 2),
    ],
)
def test_values_keep_their_meaning(kind, written, expected):
    values, _ = imported(f"x x {kind} <= YES YES 0 0\nhostname n1\ncomplex_values x={written}")
    assert values["cluster_hosts"]["all"]["complex_values"] == {"x": expected}


@given(
    st.lists(st.sampled_from([None, 1, 2, 3]), min_size=8, max_size=8),
    st.lists(st.sets(st.integers(0, 7)), max_size=4),
)
def test_folding_leaves_each_host_its_own_value(slots, groups):
    text = "".join(
        f"hostname n{host}\ncomplex_values {f'slots={each}' if each else 'NONE'}\n"
        for host, each in enumerate(slots)
    ) + "".join(
        f"group_name @g{number}\nhostlist {' '.join(f'n{host}' for host in group)}\n"
        for number, group in enumerate(groups)
    )
    config = config_of(convert({"cell": text}).text)
    assert [config.host_settings(f"n{host}").slots for host in range(8)] == slots


def test_a_queues_complexes_go_to_its_hosts_and_the_tighter_number_holds():
    values, warnings = imported(
        f"{COMPLEXES}{QUEUE}complex_values vf=2G,chip=a,[n3=vf=8G]\n"
        "hostname n1\ncomplex_values vf=1G\nhostname n2\ncomplex_values vf=4G"
    )
    assert values["cluster_hosts"]["all"]["complex_values"] == {
        "chip": "a,[n3=none]",
        "virtual_free": "1G,[n2=2G],[n3=8G]",
    }
    assert "other queues too" in warnings


def test_a_forced_complex_binds_only_the_queue_that_has_it():
    values, _ = imported(f"{COMPLEXES}{QUEUE}complex_values fpga=1\nqname r\nhostlist n1")
    assert [queue.get("required_tags") for queue in values["queues"].values()] == [["fpga"], None]


def test_prologs_become_host_settings_with_a_word_on_whose_rights_they_get():
    values, warnings = imported(
        f"#global:\nprolog /bin/all\nepilog root@/bin/after\n{QUEUE}prolog NONE,[@b=/bin/b]"
    )
    assert values["global"] == {"prolog": "/bin/all", "epilog": "/bin/after"}
    assert values["cluster_hosts"]["all"]["prolog"] == "/bin/b,[n1=inherit]"
    assert re.findall(r"(\S+) will run as root", warnings) == ["/bin/all", "/bin/b"]


def test_a_domain_stays_only_where_it_tells_hosts_apart():
    values, warnings = imported("qname q\nhostlist n1.a.org n1.b.org n2.a.org 10.0.0.1")
    assert values["queues"]["q"]["hosts"] == ["10.0.0.1", "n1.a.org", "n1.b.org", "n2"]
    assert "--host" in warnings


@pytest.mark.parametrize(
    ("lines", "queue", "expected"),
    [
        ("slots 1,[n9=3],[n*=2]", {"slots": 1}, ":7: slots [n9=3] is not carried over"),
        ("h_rt 60,[n1=120]", {"max_time": "1m"}, "brackets of h_rt say is not carried"),
        ("h_rt INFINITY,[@a=60],[n3=0:1:0]\ns_rt 50", {"max_time": "1m"}, "s_rt is not carried"),
        ("h_rt 999999:00:00", {}, "no limit"),
        (f"pe_list NONE,[n1=x],[n3=y]\n{PES}", {"pes": ["x", "y"]}, "which hosts pe_list gives"),
        (f"pe_list x z\n{PES}", {"pes": ["x"]}, "`qconf -sp z`"),
        (
            "user_lists staff",
            {"users": []},
            "kept out of the queue; add the output of `qconf -su staff`",
        ),
        ("complex_values foo=1", {}, "`qconf -sc`"),
        ("qtype INTERACTIVE", {"explicit": True}, "names it"),
        ("qtype NONE\n...", {"required_tags": ["MultiProcessor"]}, ":8: skipped the line '...'"),
        ("prolog admin@/bin/p $job_id", {}, "prolog admin@/bin/p $job_id is not carried"),
        ("qname r\nhostlist NONE\ncomplex_values a=1", {}, ":9: the queue's complex_values is not"),
        ("a_future_key 1", {}, "a_future_key is not carried"),
        ("calendar_name night\nweek 1", {}, "the calendar night is not carried"),
        ("{\nname cap\nlimit to slots=1\nlimit to slots=2\n}", {}, "cap is not carried"),
        ("x x BOOL EXCL YES YES 0 0", {}, "--exclusive"),
        ("x x INT <= YES YES 1 0", {}, "the default charge of x is not carried"),
        ("x x DOUBLE <= YES YES 0 0\nhostname n1\ncomplex_values x=0.5", {}, "x=0.5 is not"),
        (f"{COMPLEXES}hostname n1\ncomplex_values fpga=1", {}, "forcing of fpga on n1 is not"),
    ],
)
def test_what_is_left_out_or_changed_is_said(lines, queue, expected):
    values, warnings = imported(QUEUE + lines)
    assert values["queues"]["q"] == {"hosts": ["@a", "@b"], **queue}
    assert expected in warnings


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (QUEUE + "slots 1,[@a=2],[@b=3]", ":7: slots: [@a] and [@b] give n2 different values"),
        (QUEUE + "slots 1,[@c=2]", ":7: the hostgroup @c is in none of the files"),
        (QUEUE + "slots [@a=2]", ":7: slots: the default must come first"),
        (QUEUE + "slots many", ":7: slots: 'many' is not a number"),
        (QUEUE + "slots -1", ":7: queues.q.slots: -1 is too small"),
        (QUEUE + "h_rt 1:30", ":7: h_rt: '1:30' is not a time"),
        (QUEUE + "hostlist n1", ":7: hostlist is given twice, here and at line 6"),
        (QUEUE + "qname q", ":7: the queue q is given twice, here and at line 5"),
        (QUEUE + "slots 1, \\", ":7: the file ends after"),
        ("hostlist n1\nseq_no 1", ":1: this is part of a queue, without its qname"),
        ("qname q", ":1: q has no hostlist"),
        ("pe_name p\nallocation_rule $fill", ":2: pes.p.allocation_rule: '$fill' is not"),
        ("group_name @a\nhostlist @a", ":2: hostgroups.a: hostgroups contain each other"),
        ("x x FLOAT <= YES NO 0 0", ":1: type 'FLOAT' is none of"),
        ("x x INT <= YES NO", ":1: a complex needs the columns"),
        ("Dear reader", ":1: this is neither a DIRAC file"),
        ("# nothing", "cell: found nothing to import"),
    ],
)
def test_mistakes_are_refused_at_their_line(text, expected):
    with pytest.raises(ConfigError, match=re.escape(expected)):
        imported(text)


def test_two_systems_are_not_mixed():
    with pytest.raises(ConfigError, match="one system at a time"):
        convert({"a": QUEUE, "b": "Queues {\nq {}\n}"})


PIECES = [*'[]=,@#:.-() "\\\0é\n', "NONE", "INFINITY", "9" * 19, "[@big=1]", "\nqname ", "global"]


@settings(max_examples=300)
@given(damaged(CELL, PIECES))
def test_a_damaged_dump_gives_a_valid_configuration_or_an_error_with_a_place(text):
    assert re.match(r"valid|site:\d+: ", outcome(text))


def test_a_real_cell():
    result = convert_files(sample("samples/gridengine/docker-cell/*"))
    report = report_of(result.text)
    assert report.errors == report.warnings == []
    cluster = cluster_of(result.text)
    assert plan(cluster, tasks=2, pe="smp").queues == ["all.q", "default"]
    assert counts(cluster, tasks="1-9", pe="fillup") == [2]


def test_published_excerpts_are_refused_until_what_they_lack_is_added(tmp_path):
    site = sample("samples/gridengine/two-node-site/*")
    with pytest.raises(ConfigError, match="qconf -shgrp @allhosts"):
        convert_files(site)
    (tmp_path / "group").write_text("group_name @allhosts\nhostlist node0001 node0002")
    cluster = cluster_of(convert_files([*site, tmp_path / "group"]).text)
    assert counts(cluster, tasks=8, pe="orte") == [4, 4]

    fragment, complexes = sample("samples/gridengine/cloud/*")
    with pytest.raises(ConfigError, match="without its qname line"):
        convert_files([fragment, complexes])
    groups = ("allhosts", "mpihg01", "mpihg02", "lowprio")
    rest = "".join(f"group_name @{name}\nhostlist n{n}\n" for n, name in enumerate(groups))
    text = f"{complexes.read_text()}{rest}qname short.q\n{fragment.read_text()}"
    config = config_of(convert({"cloud": text}).text)
    assert [config.queues["short.q"].seq_no_on(f"n{n}") for n in range(4)] == [10000, 100, 200, 10]
    assert config.complexes["virtual_free"].consumable == "slot"
