"""The configuration and the hosts: changing them, and following their changes in memory."""

from collections.abc import Sequence
from functools import lru_cache

from msgspec import structs

from coreherd_shared.assignments import Hardware
from coreherd_shared.cluster import Cluster, Ledger, build_cluster, describe_host
from coreherd_shared.codec import pack, unpack
from coreherd_shared.config.load import load_config
from coreherd_shared.config.model import Config, ConfigSource
from coreherd_shared.gpus import Reading
from coreherd_shared.store import keys
from coreherd_shared.store.connection import Store, fields
from coreherd_shared.topology import Topology


def apply_config(store: Store, source: ConfigSource) -> int:
    return int(store.run("configure", source=pack(source)))


def set_drained(store: Store, host: str, reason: str | None) -> None:
    store.run("drain", host=host, reason=None if reason is None else pack(reason))


def read_readings(store: Store, hosts: Sequence[str]) -> dict[str, dict[str, Reading]]:
    """By host and UUID, as of each host's last heartbeat."""
    beats = store.redis.mget([keys.ALIVE % host for host in hosts]) if hosts else []
    found = zip(hosts, beats, strict=True)
    return {host: unpack(beat, dict[str, Reading]) for host, beat in found if beat}


class ConfigMirror:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.version = 0
        self.config = load_config(ConfigSource())

    def refresh(self, known_version: int | None = None) -> Config:
        if known_version is None:
            known_version = int(self._store.redis.hget(keys.CLUSTER, "config") or 0)
        if known_version != self.version:
            version, stored = self._store.run("read_config")
            source = unpack(stored, ConfigSource) if stored else ConfigSource()
            self.config, self.version = load_config(source, stored=True), int(version)
        return self.config


class ClusterMirror:
    """Reads only the hosts that have changed since the last refresh. Not thread-safe."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._configs = ConfigMirror(store)
        self._ledgers: dict[str, Ledger] = {}
        self._revision = 0
        self.openings = 0
        self.cluster = build_cluster(self._configs.config, {})

    @property
    def config_version(self) -> int:
        return self._configs.version

    def refresh(self) -> Cluster:
        flat, changed = self._store.run("changes", since=self._revision)
        totals = fields(flat)
        revision = int(totals.get(b"revision", 0))
        if revision < self._revision:  # Redis was emptied, or restored from a backup
            self._ledgers, self._revision = {}, 0
            self.cluster = build_cluster(self._configs.config, {})
            return self.refresh()
        config = self._configs.refresh(int(totals.get(b"config", 0)))
        ledgers = {host.decode(): read_ledger(fields(ledger)) for host, ledger in changed}
        only_loads_changed = config is self.cluster.config and all(
            host in self.cluster.hosts and _presence(ledger) == _presence(self._ledgers.get(host))
            for host, ledger in ledgers.items()
        )
        self._ledgers |= ledgers
        if only_loads_changed:
            for host, ledger in ledgers.items():
                self.cluster.hosts[host] = describe_host(host, config, ledger)
        else:
            self.cluster = build_cluster(config, self._ledgers)
        self.cluster.used = amounts_used(totals)
        self._revision, self.openings = revision, int(totals.get(b"openings", 0))
        return self.cluster


def _presence(ledger: Ledger | None) -> tuple[int, bool] | None:
    return None if ledger is None else (ledger.hello, ledger.up)


def read_ledger(found: dict[bytes, bytes]) -> Ledger:
    return Ledger(
        hardware=_hardware(found[b"hardware"]) if b"hardware" in found else None,
        hello=int(found.get(b"hello", 0)),
        up=b"up" in found,
        drained=unpack(found[b"drained"], str) if b"drained" in found else None,
        held_cpus=frozenset(int(name[5:]) for name in found if name.startswith(b"core:")),
        used=amounts_used(found),
    )


def amounts_used(found: dict[bytes, bytes]) -> dict[str, int]:
    return {
        name[5:].decode(): int(used) for name, used in found.items() if name.startswith(b"used:")
    }


# Cards have UUIDs, so each host that has any takes an entry of its own.
@lru_cache(maxsize=16384)
def _hardware(stored: bytes) -> Hardware:
    hardware = unpack(stored, Hardware)
    return structs.replace(hardware, topology=_first_like(hardware.topology))


@lru_cache(maxsize=256)
def _first_like(topology: Topology) -> Topology:
    """Hosts that are alike share one Topology, and so the masks computed from it."""
    return topology
