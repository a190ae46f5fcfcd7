"""Submit to start, and the rate of tiny tasks beside `xargs -P2`, on a real personal cluster."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from coreherd import Client, Job

LATENCY_SAMPLES = 100
MEMBERS = 2000
ROUNDS = 5


def finish(job: Job) -> None:
    result = job.wait()
    if result.state != "completed":
        raise SystemExit(f"job {job} {result.state}: {result.reasons}")


def submit_to_start_ms(herd: Client, folder: Path) -> float:
    """From just before `submit` until the task has read the clock."""
    output = folder / "clock"
    submitted = time.time()
    finish(herd.submit(["date", "+%s.%N"], output=output))
    return 1000 * (float(output.read_text()) - submitted)


def array_rate(herd: Client) -> float:
    began = time.perf_counter()
    finish(herd.submit(["/bin/true"], array=f"1-{MEMBERS}", output="/dev/null"))
    return MEMBERS / (time.perf_counter() - began)


def xargs_rate() -> float:
    began = time.perf_counter()
    subprocess.run(["xargs", "-P2", "-n1", "/bin/true"], input=b"x\n" * MEMBERS, check=True)
    return MEMBERS / (time.perf_counter() - began)


def report(title: str, samples: list[float], digits: int) -> None:
    median, least, most = statistics.median(samples), min(samples), max(samples)
    print(f"{title:44}{median:8.{digits}f}   ({least:.{digits}f} to {most:.{digits}f})")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        config = Path(name, "two-slots.toml")
        config.write_text("[global]\nslots = 2\n")
        with Client.local(config=config) as herd:
            if len(herd.hosts()[0].cores) < 2:
                raise SystemExit("this benchmark needs two cores")
            finish(herd.submit(["/bin/true"], output="/dev/null"))
            latencies = [submit_to_start_ms(herd, Path(name)) for _ in range(LATENCY_SAMPLES)]
            # In turns, so that both see the same machine.
            rates = [(array_rate(herd), xargs_rate()) for _ in range(ROUNDS)]
    print(f"{'':44}{'median':>8}   (range)")
    report("submit to start, ms", latencies, 1)
    report(f"array of {MEMBERS} /bin/true, tasks a second", [ours for ours, _ in rates], 0)
    report("xargs -P2, tasks a second", [theirs for _, theirs in rates], 0)
    report("array / xargs", [ours / theirs for ours, theirs in rates], 2)


if __name__ == "__main__":
    main()
