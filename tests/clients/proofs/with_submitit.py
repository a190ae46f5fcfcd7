import operator
import signal
import subprocess
import time
from pathlib import Path

import submitit


def rank():
    job = submitit.JobEnvironment()
    return job.global_rank, job.num_tasks


class Resumable:
    def __init__(self):
        self.first_id = None

    def __call__(self):
        own_id = submitit.JobEnvironment().job_id
        if self.first_id:
            return self.first_id, own_id
        self.first_id = own_id
        Path("started").touch()
        while True:
            signal.pause()

    def checkpoint(self):
        return submitit.helpers.DelayedSubmission(self)


def executor(**parameters):
    made = submitit.AutoExecutor(folder="logs", cluster="slurm")
    made.update_parameters(timeout_min=30, **parameters)
    return made


one = executor().submit(operator.add, 5, 7)
several = executor().map_array(operator.mul, [1, 2, 3, 4], [5, 6, 7, 8])
two_tasks = executor(tasks_per_node=2).submit(rank)
resumable = executor().submit(Resumable())

assert one.result() == 12
assert [job.result() for job in several] == [5, 12, 21, 32]
assert two_tasks.results() == [(0, 2), (1, 2)]
while not Path("started").exists():
    assert not resumable.done(), resumable.stderr()
    time.sleep(0.1)
subprocess.run(["scancel", resumable.job_id, "--signal", "USR2"], check=True)
assert resumable.result() == (resumable.job_id, resumable.job_id)

while (state := several[2].get_info("force")["State"]) == "RUNNING":
    time.sleep(0.1)
assert state == "COMPLETED"
