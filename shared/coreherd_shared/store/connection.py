"""The connection to Redis, and the way that scripts are loaded and called."""

import json
import os
import time
from functools import cache
from importlib import resources
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from coreherd_shared.errors import ClusterUnavailableError
from coreherd_shared.folder import ClusterFolder
from coreherd_shared.logs import log
from coreherd_shared.store import keys

UNREACHABLE = (redis.ConnectionError, redis.TimeoutError)
RETRY_SECONDS = 0.1


class Store:
    def __init__(self, client: redis.Redis) -> None:
        # redis-py types each reply as a union of all that it could ever be.
        self.redis: Any = client
        self._scripts: dict[str, Any] = {}

    def run(self, script: str, /, **arguments: object) -> Any:
        """Run `lua/SCRIPT.lua`. It sees `arguments` as `args`, and bytes through `opaque`."""
        if script not in self._scripts:
            self._scripts[script] = self.redis.register_script(_source(script))
        attached: list[bytes] = []

        def attach(data: bytes) -> int:
            attached.append(data)
            return len(attached) + 1

        present = {name: value for name, value in arguments.items() if value is not None}
        encoded = json.dumps(present, default=attach, separators=(",", ":"))
        return self._scripts[script](args=[encoded, *attached])


@cache
def _source(script: str) -> str:
    """A script's flags, the key names, the libraries on its `uses` line, then its body."""
    flags, body = _read(script).split("\n", 1)
    used = [line.split()[2:] for line in body.splitlines() if line.startswith("-- uses:")]
    libraries = [_read(f"lib/{name}") for name in ["base", *(used[0] if used else [])]]
    code = "\n".join([*libraries, body])
    names = (name for name in vars(keys) if name.isupper() and f"K.{name}" in code)
    table = ", ".join(f"{name} = {getattr(keys, name)!r}" for name in names)
    return f"{flags}\nlocal K = {{{table}}}\n{code}"


def _read(name: str) -> str:
    return resources.files(__package__).joinpath(f"lua/{name}.lua").read_text()


def fields(flat: list[bytes]) -> dict[bytes, bytes]:
    """A hash as a script returns it."""
    return dict(zip(flat[::2], flat[1::2], strict=True))


def open_store(folder: ClusterFolder) -> Store:
    url = os.environ.get("COREHERD_REDIS_URL")
    if not url:
        # Held open for good: the short name fits a socket address, however deep the folder.
        descriptor = os.open(folder.redis_data, os.O_PATH | os.O_DIRECTORY)
        url = f"unix:///proc/self/fd/{descriptor}/{os.path.basename(folder.redis_socket)}"
    # redis-py would resend a command whose reply was lost; callers decide that themselves.
    no_retry = Retry(NoBackoff(), 0)
    return Store(redis.Redis.from_url(url, protocol=2, retry=no_retry, socket_timeout=30))


def wait_for_store(folder: ClusterFolder) -> Store:
    """For daemons, which may start before Redis does."""
    folder.create()
    store = open_store(folder)
    told = False
    while True:
        try:
            check_schema(store)
            return store
        except UNREACHABLE as error:
            if not told:
                log.info("waiting for Redis", error=str(error))
            told = True
            time.sleep(RETRY_SECONDS)


def check_schema(store: Store) -> None:
    found = store.redis.get(keys.SCHEMA)
    if found is None:
        store.redis.set(keys.SCHEMA, keys.SCHEMA_VERSION, nx=True)
    elif int(found) > keys.SCHEMA_VERSION:
        raise ClusterUnavailableError(
            f"Redis holds data of format {int(found)}, and this coreherd reads up to "
            f"{keys.SCHEMA_VERSION}; upgrade coreherd"
        )
