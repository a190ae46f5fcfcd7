import pytest

from tests.stand_ins import COMPLETED, FAILED, STOPPED


@pytest.fixture
def host(rig):
    return rig.host("a", cores=1)


@pytest.fixture
def job(rig, host):
    """Nine members: 0 has completed, 1 runs, 2 to 4 are granted with it, and the rest wait."""
    job = rig.start(array="1-9")
    host.finish(host.only)
    rig.deliver()
    assert host.only.members == (1, 2, 3, 4)
    host.report(host.only, running=1)
    rig.deliver()
    return job


def positions_run(rig, host):
    return sorted(position for _, position in rig.run_to_the_end(host))


def test_every_member_runs_once_over_several_hosts(rig, host):
    job = rig.submit(array="1-300")
    assert sorted(rig.run_to_the_end(host, rig.host("b"))) == [(job, n) for n in range(300)]
    assert (rig.job(job).state, rig.job(job).ended_counts) == ("completed", {"completed": 300})


def test_returned_members_are_granted_again_first(rig, host, job):
    host.report(host.only, ended=((1, COMPLETED),), returned=(2, 3, 4), done=True)
    rig.deliver()
    assert host.only.members == (2, 3, 4)
    assert positions_run(rig, host) == [2, 3, 4, 5, 6, 7, 8]


def test_members_that_a_last_report_leaves_out_are_not_lost(rig, host, job):
    host.report(host.only, ended=((1, COMPLETED),), done=True)
    assert positions_run(rig, host) == [2, 3, 4, 5, 6, 7, 8]


def test_a_repeated_return_does_not_take_a_member_from_its_new_host(rig, host, job):
    other = rig.host("b", cores=1)
    for _ in range(2):
        host.report(host.only, returned=(4,))
        ran = positions_run(rig, other)
    assert ran == []
    assert rig.job(job).ended_counts == {"completed": 6}


def test_a_throttle_limits_the_members_at_work(rig):
    host = rig.host("a")
    job = rig.start(array="1-5%2")
    assert host.jobs() == [job, job]
    behind = rig.start()
    host.finish(host.assignments()[0])
    rig.deliver()
    assert host.jobs() == [job, job, behind]


def test_the_first_failure_decides_but_stops_no_other_member(rig, host, job):
    host.finish(host.only, FAILED)
    assert positions_run(rig, host) == [5, 6, 7, 8]
    record = rig.job(job)
    assert (record.state, record.deciding_position) == ("failed", 1)
    assert record.ended_counts == {"completed": 5, "failed": 4}


def test_cancelling_the_whole_waits_for_what_runs(rig, host, job):
    host.report(host.only, returned=(4,))
    rig.deliver()
    assert rig.cancel(job)
    assert (rig.job(job).state, host.only.orders.stop) == ("running", "not wanted")
    host.report(host.only, ended=((1, STOPPED),), returned=(2, 3), done=True)
    assert positions_run(rig, host) == []
    record = rig.job(job)
    assert (record.state, record.ended_counts) == ("cancelled", {"completed": 1, "cancelled": 8})
    assert not rig.cancel(job)


def test_a_member_that_has_ended_cannot_be_cancelled(rig, job):
    assert not rig.cancel(job, 0)
    assert rig.job(job, 0).result.outcome == COMPLETED


def test_a_member_that_ended_with_the_whole_cannot_be_cancelled(rig, job):
    rig.cancel(job)
    assert not rig.cancel(job, 8)
    assert rig.cancel(job, 1)


@pytest.mark.parametrize("position", [5, 6, 8])
def test_a_waiting_member_is_cancelled_at_once(rig, host, job, position):
    assert rig.cancel(job, position)
    assert not rig.cancel(job, position)
    assert rig.job(job, position).result.outcome.state == "cancelled"
    assert positions_run(rig, host) == [n for n in range(1, 9) if n != position]


def test_a_returned_member_is_cancelled_at_once(rig, host, job):
    assignment = host.only
    host.report(assignment, returned=(2, 3, 4))
    rig.deliver()
    assert rig.cancel(job, 3)
    host.report(assignment, ended=((1, COMPLETED),), done=True)
    assert positions_run(rig, host) == [2, 4, 5, 6, 7, 8]


def test_a_granted_member_is_cancelled_when_its_host_gives_it_back(rig, host, job):
    assert rig.cancel(job, 3)
    assert (host.only.orders.cancelled, host.only.orders.stop) == ((3,), None)
    assert rig.job(job, 3).result is None
    host.report(host.only, ended=((1, COMPLETED),), returned=(2, 3, 4), done=True)
    assert positions_run(rig, host) == [2, 4, 5, 6, 7, 8]
    assert rig.job(job, 3).result.outcome.state == "cancelled"


def test_a_running_member_is_cancelled_by_its_host(rig, host, job):
    assert rig.cancel(job, 1)
    assert host.only.orders.cancelled == (1,)
    host.report(host.only, ended=((1, STOPPED),), returned=(2, 3, 4), done=True)
    rig.run_to_the_end(host)
    assert rig.job(job).ended_counts == {"completed": 8, "cancelled": 1}


def test_cancelling_each_member_ends_the_job(rig):
    job = rig.start(array="1-2")
    rig.cancel(job, 1)
    assert rig.job(job).state == "pending"
    rig.cancel(job, 0)
    assert rig.job(job).state == "cancelled"
