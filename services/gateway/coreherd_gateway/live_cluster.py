"""The gateway's one mirror of the cluster, shared by all its connections."""

import contextlib
import threading
from collections.abc import Iterator

from coreherd_shared.cluster import Cluster
from coreherd_shared.store.connection import Store
from coreherd_shared.store.mirror import ClusterMirror


class LiveCluster:
    def __init__(self, store: Store) -> None:
        self._mirror = ClusterMirror(store)
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def current(self) -> Iterator[Cluster]:
        with self._lock:
            yield self._mirror.refresh()
