"""The example site, simulated: tags, rules, several hosts, and changes of configuration."""

from collections import Counter
from pathlib import Path

import pytest

from coreherd import JobRefusedError
from tests.support import EXAMPLE_SITE, wait_until
from tests.system.cluster import is_gone, running, text_of, until_exists


def apply_changed(site, *replacements):
    text = EXAMPLE_SITE.read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    Path("changed.toml").write_text(text)
    return site.herd.apply_config("changed.toml")


def state_of(site, host):
    return {each.name: each.state for each in site.herd.hosts()}[host]


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [
        ("12", {"node01": 4, "node02": 8}),
        ("16", {"node01": 4, "node02": 8, "node04": 4}),
        ("4-14", {"node01": 4, "node02": 8}),
    ],
)
def test_fill_up_4(site, tasks, expected):
    script = "echo $COREHERD_HOST $COREHERD_RANK $COREHERD_LOCAL_RANK $COREHERD_SIZE"
    options = ["-n", tasks, "--pe", "mpi4", "--tag", "avx2"]
    lines = site.cli("run", *options, "--", "sh", "-c", script).stdout.splitlines()
    size = sum(expected.values())
    places = [(host, local) for host, count in expected.items() for local in range(count)]
    assert Counter(lines) == Counter(
        f"{host} {rank} {local} {size}" for rank, (host, local) in enumerate(places)
    )


def test_a_total_that_is_no_multiple_is_refused(site):
    refusal = site.cli("submit", "-n", 6, "--pe", "mpi4", "--", "true", status=2).stderr
    assert "4 or 8" in refusal


def test_a_required_tag_decides_the_queue(site):
    tagged = site.herd.submit(["true"], tags=["HighMem"]).wait(30)
    plain = site.herd.submit(["true"]).wait(30)
    assert (tagged.queue, tagged.tasks[0].host, plain.queue) == ("highmem", "fat01", "cpu")
    assert [queue["required_tags"] for queue in site.json("queues")] == [[], ["HighMem"]]


def test_the_first_failure_ends_every_host_and_is_reported(site):
    script = f"""echo $$ >> pids; [ $COREHERD_RANK = 9 ] || exec sleep 60
    {until_exists("go")}; exit 5"""
    job = site.herd.submit(["sh", "-c", script], tasks=12, pe="mpi4")
    pids = text_of("pids", 12).split()
    Path("go").touch()
    result = job.wait(30)
    assert (result.state, result.exit_code) == ("failed", 5)
    assert result.reasons == ["rank 9 on node02 exited with status 5"]
    assert all(map(is_gone, pids))


def test_no_host_starts_unless_all_can(site):
    for rank in range(6):
        Path(str(rank)).mkdir()
    result = site.herd.submit(["touch", "ran"], tasks=8, output="{rank}/out").wait(30)
    assert (result.state, result.exit_code) == ("failed", 125)
    assert "cannot write" in result.reasons[0]
    assert any("not started by node02" in event.what for event in result.events)
    assert not Path("ran").exists()


def test_hosts_share_one_output_file(site):
    Path("out").write_text("stale\n")
    site.herd.submit(["sh", "-c", "echo $COREHERD_RANK"], tasks=16, output="out").wait(30)
    assert sorted(map(int, Path("out").read_text().split())) == list(range(16))


def test_a_wide_job_waits_whole_and_says_why(site):
    blocker = site.herd.submit(["sh", "-c", until_exists("go")], tasks=5, hosts="node02")
    running(blocker)
    wide = site.herd.submit(["true"], tasks=12, pe="mpi4")
    why = site.json("why", wide)
    assert (why["state"], why["tasks"]) == ("pending", [])
    assert any("only 8 of 12" in reason for reason in why["reasons"])
    assert sum(host.slots_used for host in site.herd.hosts()) == 5
    Path("go").touch()
    assert wide.wait(30).state == "completed"


def test_consumables_are_held_and_returned(site):
    hold = ["sh", "-c", until_exists("go")]
    large = running(site.herd.submit(hold, complexes={"virtual_free": "3G", "matlab": 10}))
    assert large.tasks[0].host == "node03"
    second = site.herd.submit(["true"], complexes={"matlab": 1})
    assert any("0 matlab free" in reason for reason in second.why())
    with pytest.raises(JobRefusedError, match="virtual_free"):
        site.herd.submit(["true"], complexes={"virtual_free": "5G"})
    Path("go").touch()
    assert second.wait(30).state == "completed"


def test_a_drained_host_is_waited_for(site):
    site.cli("drain", "fat01", "--reason", "bad fan")
    job = site.herd.submit(["true"], tags=["HighMem"])
    assert "fat01: drained (bad fan)" in site.cli("why", job).stdout
    assert "fat01 drained" in site.cli("jobs").stdout
    site.cli("resume", "fat01")
    assert job.wait(30).state == "completed"


def test_a_declared_host_is_waited_for(site):
    apply_changed(site, ('"fat01"', '"fat[01-02]"'))
    job = site.herd.submit(["true"], tags=["HighMem"], nodes=2)
    assert state_of(site, "fat02") == "unseen"
    assert "fat02: declared, but not yet seen" in site.cli("why", job).stdout


def test_apply_makes_room_and_harms_no_running_job(site):
    first = site.herd.submit(["sh", "-c", until_exists("go")], tasks=3, hosts="node03")
    running(first)
    second = site.herd.submit(["true"], hosts="node03")
    assert second.show().state == "pending"
    apply_changed(site, ("[node03=3]", "[node03=4]"))
    assert second.wait(30).state == "completed"
    assert site.json("config", "show", "--host", "node03")["settings"]["slots"]["value"] == 4
    apply_changed(site, ("[node03=3]", "[node03=0]"))
    Path("go").touch()
    assert first.wait(30).state == "completed"


def test_a_removed_host_drains(site):
    job = site.herd.submit(["sh", "-c", until_exists("go")], tags=["HighMem"])
    running(job)
    apply_changed(site, ('"fat01"', '"fat09"'))
    assert state_of(site, "fat01") == "draining"
    assert [host.cores for host in site.herd.hosts() if host.name == "fat01"] == [[]]
    Path("go").touch()
    assert job.wait(30).state == "completed"
    assert state_of(site, "fat01") == "unconfigured"


def test_a_bad_file_changes_nothing(site):
    Path("bad.toml").write_text("[global]\nslot = 1\nmemory = 4\n")
    errors = site.cli("config", "apply", "bad.toml", status=2).stderr
    assert "bad.toml:2" in errors
    assert "bad.toml:3" in errors
    assert site.herd.settings("node02")["slots"].value == 8


def test_the_hosts_own_mailer_is_run_once(site, tmp_path):
    mailer = tmp_path / "mailer"
    mailer.write_text(f'#!/bin/sh\n{{ printf "%s\\n" "$@"; cat; echo end; }} >> {tmp_path}/mail\n')
    mailer.chmod(0o755)
    apply_changed(site, ("/opt/mail", str(mailer)))
    job = site.herd.submit(
        ["false"], mail="me@example.org", name="$(id)", array="1-3", hosts="node01"
    )
    mail = wait_until(lambda: text_of("mail"), lambda text: text.endswith("end\n")).splitlines()
    assert mail[:3] == ["-s", f"coreherd job {job} ($(id)) failed", "me@example.org"]
    assert (mail.count("end"), "exit code: 1" in mail) == (1, True)
