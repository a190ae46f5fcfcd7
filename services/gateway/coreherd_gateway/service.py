"""The gateway's daemon: a thread for each client on a Unix socket."""

import contextlib
import os
import socket
import threading
import time
from functools import partial

from coreherd_gateway import dispatch, framing
from coreherd_gateway.callers import caller_of, credentials_of
from coreherd_gateway.closing import Closing
from coreherd_gateway.endings import Endings
from coreherd_gateway.live_cluster import LiveCluster
from coreherd_gateway.streams import Streams
from coreherd_gateway.turnstile import MOST_CONNECTIONS, Allowance, Turnstile
from coreherd_gateway.visit import Later, Visit
from coreherd_shared import daemon, wire
from coreherd_shared.errors import InvalidRequestError
from coreherd_shared.folder import ClusterFolder
from coreherd_shared.keeper_calls import stream_host
from coreherd_shared.logs import log
from coreherd_shared.store.connection import RETRY_SECONDS, Store

_STACK_BYTES = 2**20
_WATCHDOG_SECONDS = 5
_TOO_MANY = InvalidRequestError(
    f"you have too many connections to the gateway (the most is {MOST_CONNECTIONS}); end some"
)


class Gateway:
    def __init__(self, store: Store, stream_host: str, shared: bool) -> None:
        self.closing = Closing()
        self._turnstile = Turnstile()
        live, endings, streams = LiveCluster(store), Endings(store), Streams(stream_host)
        self._visit = partial(Visit, store, live, endings, streams, self.closing, shared)

    def accept_forever(self, listener: socket.socket) -> None:
        while True:
            try:
                self._let_in(listener.accept()[0])
            except (OSError, RuntimeError) as error:
                log.warning("cannot accept a client", error=str(error))
                time.sleep(RETRY_SECONDS)

    def _let_in(self, connection: socket.socket) -> None:
        with contextlib.ExitStack() as undo:
            undo.enter_context(connection)
            uid = credentials_of(connection)[1]
            if not (allowance := self._turnstile.enter(uid)):
                with contextlib.suppress(OSError):
                    connection.send(dispatch.failure(_TOO_MANY), socket.MSG_DONTWAIT)
                return
            undo.callback(self._turnstile.leave, uid)
            threading.Thread(
                target=self._converse, args=[connection, uid, allowance], daemon=True
            ).start()
            undo.pop_all()

    def _converse(self, connection: socket.socket, uid: int, allowance: Allowance) -> None:
        try:
            visit = self._visit(caller_of(connection), allowance, wire.Channel(connection))
            while True:
                self._answer(visit, framing.read_length(connection))
        except InvalidRequestError as error:
            with contextlib.suppress(OSError):
                connection.send(dispatch.failure(error), socket.MSG_DONTWAIT)
        except OSError:
            pass
        finally:
            connection.close()
            self._turnstile.leave(uid)

    def _answer(self, visit: Visit, length: int) -> None:
        connection, allowance = visit.client.socket, visit.allowance
        with contextlib.ExitStack() as answering:
            with allowance.bulky if length > wire.CHUNK else contextlib.nullcontext():
                request = framing.read_request(connection, length)
                answering.enter_context(self.closing.put_off())
                with allowance.working:
                    reply = dispatch.reply_to(partial(dispatch.call, visit, request))
                    del request
                    # So that replies which nobody reads cannot pile up.
                    if isinstance(reply, bytes) and len(reply) > wire.CHUNK:
                        connection.sendall(reply)
                        return
            while isinstance(reply, Later):
                connection.settimeout(None)  # the client of a `run` may be suspended
                reply = dispatch.reply_to(reply.finish)
            connection.sendall(reply)


def serve(folder: ClusterFolder, shared: bool) -> None:
    folder.lock("gateway")
    store = daemon.wait_for_store(folder)
    daemon.allow_many_descriptors()
    daemon.hold_stop_signals()
    threading.stack_size(_STACK_BYTES)
    gateway = Gateway(store, stream_host(), shared)
    path = folder.shared_socket if shared else folder.gateway_socket
    listener = wire.listen(path)
    if shared:
        os.chmod(path, 0o666)
    doorman = threading.Thread(target=gateway.accept_forever, args=[listener], daemon=True)
    doorman.start()
    daemon.repeat_until_stopped(lambda: None, _WATCHDOG_SECONDS, doorman.is_alive)
    # A shared cluster's clients find the socket, and so wait for the next gateway.
    if not shared:
        os.unlink(path)
    gateway.closing.see_through()
