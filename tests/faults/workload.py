"""A user who keeps a cluster busy, and submits again whenever no id comes back."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

from coreherd import ClusterUnavailableError
from tests.support import wait_until

_TASKS_AHEAD = 150
PATIENCE_SECONDS = 180


def answered(call):
    """Its result, once the cluster is there to give one."""

    def attempt():
        try:
            return [call()]
        except ClusterUnavailableError as error:
            return error

    return wait_until(attempt, lambda got: isinstance(got, list), PATIENCE_SECONDS)[0]


class Workload:
    """Submits for as long as its `with` block lasts."""

    def __init__(self, herd, witness, seed):
        self.jobs = []  # each with the exit status that it should end with
        self._herd, self._witness = herd, witness
        self._chance = random.Random(seed)
        self._enough = threading.Event()

    def __enter__(self):
        self._thread = ThreadPoolExecutor(1)
        self._submitting = self._thread.submit(self._submit_until_enough)
        return self

    def __exit__(self, *_exception):
        self._enough.set()
        self._submitting.result()
        self._thread.shutdown()

    def _submit_until_enough(self):
        witness = self._witness
        while not self._enough.is_set():
            if len(witness.expected) - witness.count("began") < _TASKS_AHEAD:
                self._submit(f"{witness.path.parent.name}-{len(self.jobs)}")
            else:
                self._enough.wait(0.05)

    def _submit(self, label):
        chance, task, options = self._chance, {}, {}
        kind = chance.choices(["plain", "long", "array", "wide", "dependent"], [9, 1, 2, 3, 2])[0]
        if kind == "array":
            task = {"members": chance.randint(10, 80)}
            options = {"array": range(task["members"])}
        elif kind == "wide":
            hosts = chance.randint(2, 3)
            task = {"ranks": hosts, "seconds": 0.1}
            options = {"tasks": hosts, "nodes": hosts, "mpi": "none"}
        elif kind == "long":
            task = {"seconds": chance.randint(1, 5)}
        else:
            task = {"seconds": chance.choice([0, 0.05, 0.2]), "status": chance.choice([0, 0, 7])}
            # A new limit makes a new shape, which needs a matcher.
            options = {"threads": chance.randint(1, 2), "time": f"{chance.randint(600, 900)}s"}
        if kind == "dependent" and self.jobs:
            options["after_any"] = self.jobs[-1][0].id
        command = self._witness.command(label, **task)
        job = answered(lambda: self._herd.submit(command, key=label, output="/dev/null", **options))
        self.jobs.append((job, task.get("status", 0)))

    def untrue_records(self):
        """Waits for every job."""
        found = []
        for job, status in self.jobs:
            info = answered(lambda job=job: job.wait(PATIENCE_SECONDS))
            if info.exit_code != status:
                found.append(f"job {job} is {info.state} with {info.exit_code}: {info.reasons}")
        return found
