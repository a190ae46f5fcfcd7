"""A cluster whose hosts are network namespaces, joined by a bridge in a namespace of its own."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import wait_until
from tests.system.cluster import COREHERD, Cluster


def require_namespaces():
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("needs root and iproute2, for network namespaces")
    if subprocess.run(["unshare", "--net", "--uts", "true"]).returncode:
        pytest.skip("needs network namespaces")


class Machine:
    """Nameless namespaces, so they go with the last of their processes."""

    def __init__(self, stack, name, address):
        self.name, self.address = name, address
        script = f"hostname {name}; ip link set lo up; echo; exec cat"
        holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "sh", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        stack.enter_context(holder).stdout.readline()
        self.pid = holder.pid
        self.prefix = ["nsenter", f"--target={self.pid}", "--net", "--uts"]

    def ip(self, *commands):
        lines = "\n".join(commands)
        subprocess.run([*self.prefix, "ip", "-batch", "-"], input=lines, text=True, check=True)


class Service:
    def __init__(self, stack, command, environment, log):
        self._command, self._environment, self._log = command, environment, log
        self.start()
        stack.callback(self.stop)

    def start(self):
        with open(self._log, "ab") as log:
            self.process = subprocess.Popen(
                self._command,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stderr=log,
                stdout=log,
            )

    def stop(self):
        self.process.terminate()
        self.process.wait()


class NetworkCluster(Cluster):
    def __init__(self, stack, folder, host_names):
        super().__init__(Path(folder, "head"))
        self._stack, self._folder = stack, Path(folder)
        self.head = Machine(stack, "head", "10.77.0.254")
        self.head.ip(
            "link add bridge0 type bridge",
            f"addr add {self.head.address}/24 dev bridge0",
            "link set bridge0 up",
        )
        self.prefix = self.head.prefix
        self.hosts = {name: self._plug_in(name, n) for n, name in enumerate(host_names, 1)}

    def _plug_in(self, name, number):
        host = Machine(self._stack, name, f"10.77.0.{number}")
        self.head.ip(
            f"link add to-{name} type veth peer name eth0 netns {host.pid}",
            f"link set to-{name} master bridge0 up",
        )
        host.ip(f"addr add {host.address}/24 dev eth0", "link set eth0 up")
        return host

    def serve(self, machine, kind, **variables):
        environment = self.environment | {
            "COREHERD_DIR": str(self._folder / machine.name),
            "COREHERD_STREAM_HOST": machine.address,
            "COREHERD_REDIS_URL": f"unix://{self.directory}/redis/redis.sock",
        }
        command = [*machine.prefix, COREHERD, "service", kind]
        log = self._folder / f"{machine.name}-{kind}.log"
        return Service(self._stack, command, environment | variables, log)

    def wait_for_hosts(self):
        wait_until((self.directory / "run/gateway.sock").exists)
        wait_until(
            lambda: {host.name for host in self.herd.hosts() if host.state == "up"},
            lambda up: up == set(self.hosts),
        )


@contextlib.contextmanager
def network_cluster(folder, host_names):
    """Each host has all of this machine's cores, and really binds to them."""
    require_namespaces()
    with contextlib.ExitStack() as stack:
        cluster = NetworkCluster(stack, folder, host_names)
        for kind in ("redis", "gateway", "matcher", "allocator"):
            cluster.serve(cluster.head, kind)
        for host in cluster.hosts.values():
            cluster.serve(host, "agent")
            cluster.serve(host, "shepherd")
        cluster.wait_for_hosts()
        yield cluster
