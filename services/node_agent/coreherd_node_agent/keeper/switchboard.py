"""Takes a keeper's calls, and lets through only those that bear its present job's token."""

import hmac
import os
import socket
from collections.abc import Callable
from functools import partial

from coreherd_node_agent.keeper.loop import Loop
from coreherd_node_agent.keeper.peer import Peer
from coreherd_shared.codec import from_plain
from coreherd_shared.keeper_calls import CONNECT_SECONDS, stream_host
from coreherd_shared.steps import Call

Answer = Callable[[Peer, Call], None]


class Switchboard:
    def __init__(self, loop: Loop) -> None:
        self.token = ""
        self._loop = loop
        self._listener = socket.create_server((stream_host(), 0), backlog=socket.SOMAXCONN)
        self._listener.setblocking(False)
        self.address = f"{stream_host()}:{self._listener.getsockname()[1]}"
        self._answer: Answer | None = None
        self._peers: list[Peer] = []
        self._early: list[tuple[Peer, Call]] = []
        loop.when_readable(self._listener.fileno(), self._accept)

    def open(self, answer: Answer) -> None:
        """Another host may have started, and called, before this one."""
        self._answer = answer
        for peer, call in self._early:
            answer(peer, call)
        self._early.clear()

    def hang_up(self) -> None:
        self._answer = None
        self._early.clear()
        while self._peers:
            self._peers.pop().drop()

    def _accept(self) -> None:
        try:
            peer = Peer(self._loop, self._listener.accept()[0])
        except OSError:
            return
        if len(self._peers) % 1024 == 0:
            self._peers = [each for each in self._peers if not each.closed]
        self._peers.append(peer)
        silence = self._loop.after(CONNECT_SECONDS, peer.close)
        peer.on_message = partial(self._greet, peer, partial(self._loop.cancel, silence))

    def _greet(self, peer: Peer, keep_open: Callable[[], None], greeting: object) -> None:
        peer.on_message = lambda _message: None
        try:
            token, call = from_plain(greeting, tuple[str, Call])
        except ValueError:
            peer.close()
            return
        if not (self.token and hmac.compare_digest(os.fsencode(token), self.token.encode())):
            peer.close()
            return
        keep_open()
        if self._answer:
            self._answer(peer, call)
        else:
            self._early.append((peer, call))
