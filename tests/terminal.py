"""A program on a real pseudo-terminal, and the screen that a person would see."""

import contextlib
import os
import select
import subprocess
import termios

import pyte

from tests.support import wait_until


class Terminal:
    def __init__(self, command, environment, columns=100, rows=30):
        self.screen = pyte.Screen(columns, rows)
        self.received = b""
        self._stream = pyte.ByteStream(self.screen)
        self._master, self._slave = os.openpty()
        self.resize(columns, rows)
        unset = ("COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR", "TERM")
        inherited = {name for name in unset if environment.get(name) == os.environ.get(name)}
        kept = {name: value for name, value in environment.items() if name not in inherited}
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, command)],
            env={"TERM": "xterm-256color", **kept, "LC_ALL": "C.UTF-8"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._slave),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        self.process.kill()
        self.process.wait()
        os.close(self._master)
        os.close(self._slave)

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        termios.tcsetwinsize(self._master, (rows, columns))

    def type(self, keys):
        os.write(self._master, keys.encode())

    def text(self):
        with contextlib.suppress(OSError):
            while select.select([self._master], [], [], 0.01)[0]:
                self.received += (data := os.read(self._master, 2**16))
                self._stream.feed(data)
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def shows(self, *expected):
        return wait_until(self.text, lambda text: all(each in text for each in expected))

    def status(self):
        wait_until(lambda: (self.text(), self.process.poll()), lambda seen: seen[1] is not None)
        self.text()
        return self.process.returncode

    def cell(self, text):
        """The first character of `text`, with its colours."""
        row = next(at for at, line in enumerate(self.screen.display) if text in line)
        return self.screen.buffer[row][self.screen.display[row].index(text)]

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._master)[3] & termios.ECHO)
