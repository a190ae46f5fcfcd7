from datetime import timedelta
from pathlib import Path

from psij import Job, JobExecutor, JobSpec, JobState
from psij.executors.batch.slurm import SlurmExecutorConfig

PATIENCE = timedelta(seconds=200)
executor = JobExecutor.get_instance(
    "slurm",
    config=SlurmExecutorConfig(
        work_directory=Path.cwd() / "work", queue_polling_interval=1, initial_queue_polling_delay=1
    ),
)


def submitted(executable, *arguments):
    job = Job(JobSpec(executable=executable, arguments=list(arguments)))
    executor.submit(job)
    return job


succeeds = submitted("/bin/true")
fails = submitted("/bin/sh", "-c", "exit 3")
sleeps = submitted("/bin/sleep", "600")

assert succeeds.wait(PATIENCE).state == JobState.COMPLETED
failure = fails.wait(PATIENCE)
assert (failure.state, failure.exit_code) == (JobState.FAILED, 3), failure
assert sleeps.wait(PATIENCE, target_states=[JobState.ACTIVE]).state == JobState.ACTIVE
assert sleeps.native_id in executor.list()
sleeps.cancel()
assert sleeps.wait(PATIENCE).state == JobState.CANCELED
