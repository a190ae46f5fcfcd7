"""The gateway's daemon: a thread for each client on a Unix socket.

A request is [protocol version, call, arguments]; the reply is {"result": ...} or
{"error": the exception's name, "message": ...}.
"""

import contextlib
import inspect
import os
import pwd
import socket
import struct
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import msgpack
import msgspec
import redis

from coreherd_gateway.closing import Closing
from coreherd_gateway.cluster_calls import ClusterCalls
from coreherd_gateway.endings import Endings
from coreherd_gateway.job_calls import JobCalls
from coreherd_gateway.live_cluster import LiveCluster
from coreherd_gateway.streams import Streams
from coreherd_gateway.submission import Caller
from coreherd_shared import daemon, wire
from coreherd_shared.codec import from_plain, to_plain
from coreherd_shared.errors import ClusterUnavailableError, CoreherdError, InvalidRequestError
from coreherd_shared.folder import ClusterFolder
from coreherd_shared.keeper_calls import stream_host
from coreherd_shared.logs import log
from coreherd_shared.store.connection import RETRY_SECONDS, UNREACHABLE, Store, wait_for_store

_CREDENTIALS = struct.Struct("iII")


class Gateway:
    def __init__(self, store: Store, stream_host: str) -> None:
        self._store = store
        self._live = LiveCluster(store)
        self._endings = Endings(store)
        self._streams = Streams(stream_host)
        self.closing = Closing()

    def accept_forever(self, listener: socket.socket) -> None:
        while True:
            try:
                connection, _ = listener.accept()
            except OSError as error:
                log.warning("cannot accept a client", error=str(error))
                time.sleep(RETRY_SECONDS)
            else:
                threading.Thread(target=self._converse, args=[connection], daemon=True).start()

    def _converse(self, connection: socket.socket) -> None:
        caller = _caller(connection)
        client = wire.Channel(connection, wire.LARGEST_REQUEST + wire.CHUNK)
        handlers = [
            JobCalls(
                self._store, self._live, self._endings, self._streams, self.closing, caller, client
            ),
            ClusterCalls(self._store, self._live, caller),
        ]
        gone_or_garbled = contextlib.suppress(OSError, ValueError, msgpack.UnpackException)
        with contextlib.closing(client), gone_or_garbled:
            while True:
                request = client.receive()
                with self.closing.put_off():
                    client.send(_answer(request, caller, handlers))


def _caller(connection: socket.socket) -> Caller:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    _pid, uid, _gid = _CREDENTIALS.unpack(credentials)
    try:
        return Caller(uid, pwd.getpwuid(uid).pw_name)
    except KeyError:
        return Caller(uid, str(uid))


def _answer(request: object, caller: Caller, handlers: list[object]) -> dict[str, object]:
    try:
        if caller.uid != os.geteuid():
            raise InvalidRequestError(f"this cluster serves only its owner, uid {os.geteuid()}")
        return {"result": to_plain(_dispatch(request, handlers))}
    except CoreherdError as error:
        failure = error
    except msgspec.ValidationError as error:
        failure = InvalidRequestError(f"malformed request: {error}")
    except UNREACHABLE as error:
        failure = ClusterUnavailableError(f"the gateway cannot reach Redis: {error}")
    except redis.RedisError as error:
        failure = CoreherdError(f"Redis refused the request: {error}")
    except ConnectionError:
        raise
    except Exception:
        log.exception("a request failed")
        failure = CoreherdError("the gateway failed on this request; its log says how")
    return {"error": type(failure).__name__, "message": str(failure)}


def _dispatch(request: object, handlers: list[object]) -> object:
    """The public methods of the handlers are the calls, and their annotations the schema."""
    version, name, arguments = from_plain(request, tuple[int, str, dict[str, object]])
    handler = next((each for each in handlers if name in vars(type(each))), None)
    if version > wire.PROTOCOL_VERSION or handler is None or name.startswith("_"):
        raise InvalidRequestError("this client is newer than the cluster; restart or upgrade it")
    kinds = _parameters(getattr(type(handler), name))
    typed = {key: from_plain(arguments.get(key), kind) for key, kind in kinds.items()}
    return getattr(handler, name)(**typed)


@cache
def _parameters(method: Callable[..., object]) -> dict[str, Any]:
    return {key: kind for key, kind in inspect.get_annotations(method).items() if key != "return"}


def serve(folder: ClusterFolder) -> None:
    folder.lock("gateway")
    store = wait_for_store(folder)
    daemon.hold_stop_signals()
    gateway = Gateway(store, stream_host())
    listener = wire.listen(folder.gateway_socket)
    threading.Thread(target=gateway.accept_forever, args=[listener], daemon=True).start()
    daemon.repeat_until_stopped(lambda: None, 3600)
    os.unlink(folder.gateway_socket)
    gateway.closing.see_through()
