"""Runs the benchmarks that are named, or all, and writes their tables on the performance page."""

import argparse

from benchmarks import backlog, growth, idle, many_hosts, plot, pools, side_by_side, soak
from benchmarks.figures import publish, table

_BENCHMARKS = {
    "peers": side_by_side.measure,
    "backlog": backlog.measure,
    "hosts": many_hosts.measure,
    "pools": pools.measure,
    "idle": idle.measure,
    "growth": growth.measure,
    "soak": soak.measure,
}

parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
parser.add_argument("names", nargs="*", help=", ".join(_BENCHMARKS))
names = parser.parse_args().names or list(_BENCHMARKS)
if unknown := set(names) - _BENCHMARKS.keys():
    parser.error(f"there is no benchmark {min(unknown)!r}; choose from {', '.join(_BENCHMARKS)}")
for name in names:
    figures = list(_BENCHMARKS[name]())
    print(f"\n{name}\n{table(figures)}", flush=True)
    publish(name, table(figures))
    if name == "peers":
        plot.draw(figures)
