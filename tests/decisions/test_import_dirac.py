import itertools
import re
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coreherd._importers.convert import convert, convert_files
from coreherd_broker_matcher.matching import match_queues
from coreherd_shared.errors import ConfigError
from tests.decisions.imports import SAVED_AS, damaged, outcome, sample
from tests.decisions.sites import config_of, request

QUEUES = """Queues
{
  short
  {
    # a remark
    Tag = SSD
    Tag += HighMem, AVX2
    RequiredTag = SSD
    maxCPUTime = 90
    MaxWaitingJobs = 7
  }
  long {
  }
}
"""


def section(name, body=""):
    return f"{name}\n{{\n{body}\n}}\n"


def nested(path, body):
    for name in reversed(path.split()):
        body = section(name, body)
    return body


def one_queue(queue="", ce="", site=""):
    inner = section("c", f"{ce}\n{nested('Queues q', queue)}")
    return section("s", f"{site}\n{section('CEs', inner)}")


SITE = nested("Grid.lab.org CEs ce1.lab.org", f"MaxTotalJobs = 30\n{QUEUES}Tag = Token")


def imported(*texts):
    result = convert({f"{number}.cfg": text for number, text in enumerate(texts, 1)})
    return config_of(result.text), "\n".join(result.warnings)


def accepting(config, **options):
    return {match.queue for match in match_queues(request(**options), config).matches}


def test_a_site():
    result = convert({"a.cfg": SITE})
    assert tomllib.loads(result.text) == {
        "sites": {"Grid.lab.org": {}},
        "ces": {"ce1.lab.org": {"site": "Grid.lab.org", "tags": ["Token"]}},
        "queues": {
            "short": {
                "ce": "ce1.lab.org",
                "tags": ["AVX2", "HighMem", "SSD"],
                "required_tags": ["SSD"],
                "max_time": "1h30m",
                "max_running": 30,
                "max_waiting": 7,
            },
            "long": {"ce": "ce1.lab.org", "max_running": 30},
        },
    }
    assert "every host" in result.text
    assert "every host" in result.warnings[0]
    assert not any("not carried" in warning for warning in result.warnings)


@pytest.mark.parametrize("start", range(8))
def test_a_file_may_start_at_any_depth(start):
    path = ["Resources", "Sites", "Grid", "Grid.lab.org", "CEs", "ce1", "Queues", "q"][start:]
    config, warnings = imported(nested(" ".join(path), "Tag = A"))
    assert {name: queue.tags for name, queue in config.queues.items()} == {"q": ("A",)}
    assert "not carried" not in warnings


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_it_reads_the_same_however_it_was_saved(tmp_path, save):
    (tmp_path / "site").write_bytes(save(SITE).encode())
    assert convert_files([tmp_path / "site"]).text == convert({"a.cfg": SITE}).text


def test_only_names_that_collide_get_a_prefix():
    first = section("a", nested("Queues grid", "")) + section(
        "b", section("Queues", "grid {}\nx {}")
    )
    config, _ = imported(nested("one CEs", first) + nested("two CEs a Queues grid", ""))
    assert set(config.queues) == {"one/a/grid", "b/grid", "x", "two/a/grid"}


def test_a_later_file_replaces_options_and_adds_sections():
    config, warnings = imported(
        nested("Queues q", "Tag = A\nmaxCPUTime = 1"), section("Queues", "q {\nTag = B\n}\nr {}")
    )
    assert (config.queues["q"].tags, config.queues["q"].max_time) == (("B",), 60)
    assert "r" in config.queues
    assert "1.cfg:5: Tag is replaced at 2.cfg:4" in warnings


@pytest.mark.parametrize(
    ("text", "offered", "expected"),
    [
        (one_queue("...\nTag = A"), ("A",), ":13: skipped the line '...'"),
        (nested("Queues", "...\nq\n...\n{\n}"), (), ":3,5: skipped the line '...'"),
        (one_queue("Tag: A"), (), "skipped the line 'Tag: A'"),
        (one_queue("Tag = A # the fast one"), ("A",), "for a comment"),
        (
            one_queue("tag = A"),
            (),
            "tag is not carried over; DIRAC ignores it too, and reads only Tag",
        ),
        (one_queue("Tags = A"), (), "reads only Tag"),
        (one_queue(site="Tag = A"), (), ":3: Tag is not carried over"),
        (nested("CEs", "Tag = A\n" + nested("c Queues q", "")), (), ":3: Tag is not carried"),
        (one_queue("Tag = any", "Tag = B"), ("B",), "Tag = ANY becomes"),
        (one_queue("WholeNode = True\nRequiredTag = WholeNode"), ("WholeNode",), "ordinary tag"),
        (
            one_queue("RequiredTag = 4Processors", "NumberOfProcessors = 8"),
            ("4Processors",),
            "ordi",
        ),
        (one_queue("maxCPUTime = 99999999"), (), "no limit"),
        (one_queue("Extra {\nA = 1\n}"), (), "the section Extra is not carried over"),
        (one_queue() + nested("Systems Agents", "A = 1"), (), "the section Systems is not"),
    ],
)
def test_what_is_left_out_or_changed_is_said(text, offered, expected):
    config, warnings = imported(text)
    assert config.queues["q"].tags == offered
    assert expected in warnings


def test_a_name_that_we_cannot_hold_is_changed_aloud():
    config, warnings = imported(nested("Queues pbs:long@head", ""))
    assert list(config.queues) == ["pbs_long_head"]
    assert "renamed pbs_long_head" in warnings


def test_one_queue_lifts_its_ces_requirement_and_the_other_keeps_it():
    queues = section("Queues", "free {\nRequiredTag = ANY\n}\nbound {}")
    config, _ = imported(section("c", f"Tag = A\nRequiredTag = A\n{queues}"))
    assert (accepting(config), accepting(config, tags=["A"])) == ({"free"}, {"free", "bound"})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            section("Queues", "q {}\n\nq\n{\n}"),
            ":5: the section q is given twice, here and at line 3",
        ),
        (one_queue("Tag += A", "Tag = B"), ":13: Tag += has no Tag = before it"),
        ("Queues {\nq { Tag = a }\n}", ":2: a value runs to the end of its line"),
        ("Queues {\nq {\n}", ":1: the section Queues lacks its closing"),
        ("Queues {\n}\n}", ":3: this '}' closes no section"),
        ("Queues {\n{\n}\n}", ":2: a section has no name"),
        (one_queue("maxCPUTime = 2h"), ":13: maxCPUTime: '2h' is not a number of minutes"),
        (one_queue("MaxTotalJobs = 1,000"), ":13: MaxTotalJobs: '1,000' is not a whole number"),
        (
            one_queue("RequiredTag = A"),
            ":11: queues.q.required_tags: 'A' is required but not offered",
        ),
        (one_queue("Tag = \x1b[2J"), ":11: queues.q.tags: a tag is at most 64 printable"),
        (nested("c queues q", ""), "found no queue"),
        ("a {\n" * 5000, "nest more than 64 deep"),
    ],
    ids=lambda value: value[:30],
)
def test_mistakes_are_refused_at_their_line(text, expected):
    with pytest.raises(ConfigError, match=re.escape(expected)):
        imported(text)


@settings(max_examples=300)
@given(damaged(SITE, [*'{}=,#"\\\0é', "+=", "\n", "CEs {", "Queues {", "...", "ANY", "9" * 30]))
def test_a_damaged_file_gives_a_valid_configuration_or_an_error_with_a_place(text):
    assert re.match(r"valid|site:\d+: |site: found no", outcome(text))


OPTIONS = st.lists(
    st.tuples(
        st.sampled_from(["Tag", "RequiredTag", "maxCPUTime", "NumberOfProcessors", "WholeNode"]),
        st.sampled_from(["A", "a, ANY", "2Processors", "WholeNode", "0", "5", ""]),
    ).map(" = ".join),
    max_size=2,
).map("\n".join)
NAMES = st.sampled_from(["CEs", "Queues", "a", "b", "a/b", "a:b"])
TREES = st.recursive(
    OPTIONS,
    lambda inner: st.tuples(OPTIONS, st.dictionaries(NAMES, inner, max_size=3)).map(
        lambda parts: "\n".join([parts[0], *itertools.starmap(section, parts[1].items())])
    ),
    max_leaves=8,
)


@settings(max_examples=150)
@given(TREES)
def test_any_tree_gives_a_valid_configuration_or_an_error_with_a_place(text):
    assert re.match(r"valid|site:\d+: |site: found no", outcome(section("top", text)))


@pytest.mark.parametrize("name", ["samples/dirac/manual-tags.cfg", "requests/003_*.txt"])
def test_the_manuals_example_accepts_what_its_comments_say_once_it_is_mended(name):
    text = sample(name)[0].read_text()
    first, second = (n for n, line in enumerate(text.split("\n"), 1) if "MultipleGPU" in line)
    with pytest.raises(ConfigError, match=f":{second}: .*MultipleGPUTagQueue .* line {first};"):
        imported(text)
    config, warnings = imported("Renamed".join(text.rsplit("MultipleGPUTagQueue", 1)))
    assert "skipped the line '...'" in warnings
    jobs = {"none": [], "gpu": ["GPU"], "nvidia": ["NVidiaGPU"], "both": ["GPU", "NVidiaGPU"]}
    jobs["other"] = ["GPU", "SSD"]
    assert {
        queue: {job for job, tags in jobs.items() if queue in accepting(config, tags=tags)}
        for queue in config.queues
    } == {
        "noTagsQueue": {"none"},
        "GPUTagQueue": {"none", "gpu"},
        "MultipleGPUTagQueue": {"none", "gpu", "nvidia", "both"},
        "RequiredGPUTagQueue": {"gpu"},
        "Renamed": {"gpu", "both"},
        "some_queue": {"none", "gpu"},
    }


def test_the_other_published_files():
    (queue,) = imported(sample("samples/dirac/reference-site.cfg")[0].read_text())[
        0
    ].queues.values()
    assert (queue.required_tags, queue.max_time) == (("96RAM", "GPU"), 7776 * 60)
    config, _ = imported(sample("samples/dirac/three-sites.cfg")[0].read_text())
    assert accepting(config) - accepting(config, tags=["Token"]) == {"ce2.site1.com/condor"}


def test_an_imported_queue_answers_as_diracs_matcher_did(reference):
    def options(level):
        return "\n".join(f"{key} = {', '.join(tags)}" for key, tags in level.items() if tags)

    cases = reference("samples/tag-cases.json")
    cases = [c for c in cases if c["category"] not in ("processors", "required_not_offered")]
    answers = []
    for case in cases:
        config, _ = imported(one_queue(*(options(case[key]) for key in ("queue", "ce", "site"))))
        answers.append(bool(accepting(config, tags=case["job"]["Tags"])))
    assert len(answers) > 70
    assert answers == [case["accepted"] for case in cases]
