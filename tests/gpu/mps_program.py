"""A stand-in for nvidia-cuda-mps-control, after its manual; with `client`, a CUDA program.

It appends what happens to `events` in its own folder, and misbehaves while files of certain names
are there.
"""

import contextlib
import json
import os
import signal
import socket
import sys
import threading

HOME = os.path.dirname(os.path.abspath(sys.argv[0]))
CONTROL = os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/nonexistent") + "/control"
CARD = os.environ.get("CUDA_VISIBLE_DEVICES")


def note(what, **details):
    with open(f"{HOME}/events", "a") as events:
        events.write(json.dumps({"what": what, "card": CARD, **details}) + "\n")


def connect(request):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(CONTROL)
    connection.sendall(request.encode())
    return connection


class Daemon:
    def __init__(self):
        self.server = None
        self.clients = set()
        self.lock = threading.Lock()

    def run(self):
        if os.path.exists(f"{HOME}/refuse-to-start"):
            sys.exit("no CUDA-capable device is detected")
        assert len(os.path.dirname(CONTROL)) <= 87
        listener = socket.create_server(CONTROL, family=socket.AF_UNIX)
        folder = os.path.dirname(CONTROL)
        note("started", pid=os.getpid(), uid=os.getuid(), pipes=folder, variables=list(os.environ))
        while True:
            threading.Thread(target=self.serve, args=[listener.accept()[0]]).start()

    def serve(self, connection):
        with connection, contextlib.suppress(OSError):
            command, *numbers = connection.recv(200).decode().split()
            if command == "attach":
                self.attend(connection, int(numbers[0]))
            else:
                connection.sendall(f"{self.answer(command, *map(int, numbers))}\n".encode())

    def attend(self, connection, pid):
        with self.lock:
            self.server = self.server or os.posix_spawnp("sleep", ["sleep", "1d"], os.environ)
        self.clients.add(pid)
        note("attached", pid=pid, server=self.server)
        connection.sendall(b"welcome")
        if not connection.recv(200) and pid in self.clients:
            note("killed while attached", pid=pid)
        self.clients.discard(pid)

    def answer(self, command, server=None, pid=None):
        if command == "get_default_active_thread_percentage":
            return "100.0"
        if command == "get_server_list":
            return self.server or ""
        if command == "quit":
            note("quit")
            os._exit(0)
        assert server == self.server
        if command == "get_client_list":
            return "\n".join(map(str, list(self.clients)))
        assert command == "terminate_client"
        if os.path.exists(f"{HOME}/hang-on-detach"):
            signal.pause()
        self.clients.remove(pid)
        note("detached", pid=pid)
        return 0


def ask():
    try:
        print(connect(sys.stdin.read()).recv(4096).decode(), end="")
    except OSError:
        sys.exit("Cannot find MPS control daemon process")


def be_client(until):
    """Like the real ones, it runs without a daemon if it finds none."""
    connection = None
    with contextlib.suppress(OSError):
        connection = connect(f"attach {os.getpid()}")
        connection.recv(200)
    seen = {name: value for name, value in os.environ.items() if name.startswith("CUDA_")}
    rank = int(os.environ["COREHERD_RANK"])
    report = {"rank": rank, "pid": os.getpid(), "shared": bool(connection), **seen}
    os.write(1, json.dumps(report).encode() + b"\n")
    while not os.path.exists(until):
        signal.sigtimedwait([], 0.02)
    if connection:
        with contextlib.suppress(OSError):
            connection.sendall(b"done")


if sys.argv[1:] == ["-f"]:
    Daemon().run()
elif sys.argv[1:2] == ["client"]:
    be_client(sys.argv[2])
else:
    ask()
