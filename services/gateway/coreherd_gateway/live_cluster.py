"""The gateway's one mirror of the cluster, shared by all its connections."""

import threading

from coreherd_shared.cluster import Cluster
from coreherd_shared.store.connection import Store
from coreherd_shared.store.mirror import ClusterMirror


class LiveCluster:
    def __init__(self, store: Store) -> None:
        self._mirror = ClusterMirror(store)
        self._lock = threading.Lock()

    def current(self) -> Cluster:
        with self._lock:
            return self._mirror.refresh()
