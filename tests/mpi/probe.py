"""Prints what probe.c does, through mpi4py."""

import json
import os
import socket

from mpi4py import MPI

world = MPI.COMM_WORLD
seen = {"rank": world.rank, "size": world.size, "sum": world.allreduce(world.rank), "thread": 0}
seen |= {"host": socket.gethostname(), "cpus": sorted(os.sched_getaffinity(0))}
os.write(1, f"{json.dumps(seen)}\n".encode())
