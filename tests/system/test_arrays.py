"""Arrays, on real processes."""

from pathlib import Path

from tests.support import wait_until
from tests.system.cluster import running, text_of, until_exists


def test_each_member_runs_exactly_once(site):
    job = site.herd.submit(["sh", "-c", "echo $COREHERD_INDEX"], array="1-999:2,2000", output="all")
    result = job.wait(60)
    assert (result.state, result.members) == ("completed", {"completed": 501})
    assert sorted(map(int, Path("all").read_text().split())) == [*range(1, 1000, 2), 2000]


def test_one_failure_fails_the_array_but_not_its_other_members(machine):
    script = "echo member $COREHERD_INDEX; [ $COREHERD_INDEX != 12 ] || exit 7"
    job = machine.cli("submit", "--array", "10-14", "--", "sh", "-c", script).stdout.strip()
    assert f"member {job}.12" in machine.cli("wait", job, status=7).stderr
    assert machine.json("show", job)["members"] == {"completed": 4, "failed": 1}
    machine.cli("wait", f"{job}.13")
    assert machine.cli("logs", f"{job}.13").stdout == "member 13\n"
    assert Path(f"coreherd-{job}.12.out").exists()
    assert "10-14" in machine.cli("show", f"{job}.9", status=2).stderr


def test_a_throttle_holds_members_back(site):
    job = site.herd.submit(["sh", "-c", until_exists("go")], array="1-6%2", output="/dev/null")
    info = wait_until(job.show, lambda info: info.members.get("running") == 2)
    assert info.members["pending"] == 4
    assert "throttle" in info.reasons[0]
    Path("go").touch()
    assert job.wait(30).members == {"completed": 6}


def test_single_members_can_be_cancelled(machine):
    script = f"echo $COREHERD_INDEX >> ran; {until_exists('go')}"
    job = machine.herd.submit(["sh", "-c", script], array="1-4%1")
    text_of("ran")
    job.member(3).cancel()
    job.member(1).cancel()
    assert job.member(1).wait(30).state == "cancelled"
    Path("go").touch()
    assert job.wait(30).members == {"completed": 2, "cancelled": 2}
    assert Path("ran").read_text().split() == ["1", "2", "4"]


def test_members_are_not_stuck_behind_a_slow_one_in_their_grant(machine, two_cores):
    script = f"[ $COREHERD_INDEX != 20 ] || {until_exists('go')}"
    job = machine.herd.submit(["sh", "-c", script], array="1-300", output="/dev/null")
    wait_until(job.show, lambda info: info.members == {"running": 1, "completed": 299})
    assert job.member(20).show().state == "running"


def test_cancelling_a_large_array(machine):
    job = machine.herd.submit(["true"], array="1-1000000", output="/dev/null")
    running(job)
    job.cancel()
    result = job.wait(30)
    assert (result.state, sum(result.members.values())) == ("cancelled", 1_000_000)
    assert job.member(1_000_000).show().state == "cancelled"


def test_an_array_with_no_member_running_says_why(site):
    job = site.herd.submit(["sh", "-c", until_exists("go")], array="1-2%1", hosts="node01")
    running(job)
    site.herd.drain("node01")
    try:
        Path("go").touch()
        wait_until(job.why, lambda reasons: "node01 drained" in "".join(reasons[:1]))
        assert "no member is running" in site.cli("jobs").stdout
    finally:
        site.herd.resume("node01")
