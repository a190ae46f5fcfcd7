"""A job is its owner's process, and has nothing of a daemon's."""


def shell(cluster, account, script, **keywords):
    return cluster.cli(account, "run", "--", "sh", "-c", script, **keywords).stdout


def status_of(text):
    return {line.split(":")[0]: line.split()[1:] for line in text.splitlines()}


def test_each_job_has_its_owners_ids_and_no_capability(cluster, alice, bob):
    # Twice, since finished keepers are used again.
    for account in (alice, bob, alice, bob):
        status = status_of(shell(cluster, account, "cat /proc/self/status"))
        assert status["Uid"] == [str(account.uid)] * 4
        assert status["Gid"] == [str(account.gid)] * 4
        assert sorted(map(int, status["Groups"])) == sorted(account.groups)
        assert {int(status[name][0], 16) for name in ("CapPrm", "CapEff", "CapAmb")} == {0}
