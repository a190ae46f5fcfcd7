"""Helpers for the tests of real cgroups."""

from pathlib import Path

# An emulated machine is some thirty times slower.
PATIENCE = 300
PROCESS_LIMIT = 24


def within(group, *command):
    return ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', group.path, *command]


def jobs_in(tree):
    return sorted(Path(tree.path).glob("coreherd-job-*"))
