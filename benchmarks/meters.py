"""Time, CPU and memory, of calls and of other processes."""

import os
import re
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import psutil

MEGABYTE = 10**6
_PROCESS_CLOCK = 2


def seconds_for(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def cpu_seconds(pids: Iterable[int]) -> float:
    """By the clock that clock_getcpuclockid gives, which is finer than the ticks in /proc."""
    return sum(time.clock_gettime(~pid << 3 | _PROCESS_CLOCK) for pid in pids)


def watch_machine() -> Callable[[], str]:
    """The result describes it, with how much CPU time other virtual machines took meanwhile."""
    before = psutil.cpu_times()

    def describe() -> str:
        now = psutil.cpu_times()
        stolen = now.steal - before.steal
        used = now.user + now.system - before.user - before.system
        models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        return (
            f"*{len(os.sched_getaffinity(0))} CPUs, {models[0] if models else os.uname().machine};"
            f" a hypervisor withheld {stolen / (stolen + used):.0%} of the CPU time wanted.*"
        )

    return describe


def memory(pid: int, field: str = "VmRSS") -> float:
    """In megabytes. VmHWM is the peak."""
    found = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1]) * 1024 / MEGABYTE


def forget_peak(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def until(condition: Callable[[], object], seconds: float = 600, pause: float = 0.005) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up waiting after {seconds} s")
        time.sleep(pause)
