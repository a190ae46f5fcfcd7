import parsl
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider


@parsl.python_app
def square(number):
    import os

    return number**2, os.environ["SLURM_JOB_NAME"]


if __name__ == "__main__":
    executor = HighThroughputExecutor(
        address="127.0.0.1",
        max_workers_per_node=2,
        provider=SlurmProvider(launcher=SrunLauncher(), init_blocks=1, max_blocks=1),
    )
    with parsl.load(parsl.Config(executors=[executor], usage_tracking=0)):
        results = [future.result() for future in [square(number) for number in range(10)]]
    assert [value for value, _ in results] == [number**2 for number in range(10)]
    assert all(name.startswith("parsl.") for _, name in results)
