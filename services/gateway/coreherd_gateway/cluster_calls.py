"""What a client may ask about hosts, queues and the configuration."""

from coreherd_gateway import cluster_views, planning
from coreherd_gateway.live_cluster import LiveCluster
from coreherd_gateway.options import parse_options, request_from
from coreherd_gateway.submission import Caller
from coreherd_shared.config.load import check_config
from coreherd_shared.config.model import ConfigSource
from coreherd_shared.errors import ConfigError, InvalidRequestError
from coreherd_shared.logs import log
from coreherd_shared.store import mirror
from coreherd_shared.store.connection import Store
from coreherd_shared.views import ConfigReport, HostInfo, Plan, QueueInfo, SettingInfo
from coreherd_shared.wording import suggest


class ClusterCalls:
    def __init__(self, store: Store, live: LiveCluster, caller: Caller) -> None:
        self._store = store
        self._live = live
        self._caller = caller

    def plan(self, options: dict[str, object]) -> Plan:
        request = request_from(parse_options(options), self._caller.user)
        with self._live.current() as cluster:
            planning.check_names(request, cluster)
            return planning.plan(request, cluster)

    def hosts(self) -> list[HostInfo]:
        with self._live.current() as cluster:
            hosts = cluster.hosts.values()
            readings = mirror.read_readings(
                self._store, [host.name for host in hosts if host.cards]
            )
            return [
                cluster_views.host_info(host, cluster, readings.get(host.name, {}))
                for host in hosts
            ]

    def queues(self) -> list[QueueInfo]:
        with self._live.current() as cluster:
            return [
                cluster_views.queue_info(each, cluster) for each in cluster.config.queues.values()
            ]

    def settings(self, host: str) -> dict[str, SettingInfo]:
        with self._live.current() as cluster:
            return cluster_views.setting_infos(cluster.config, host)

    def apply_config(self, source: ConfigSource) -> ConfigReport:
        report = check_config(source)
        if report.errors:
            raise ConfigError("\n".join(report.errors))
        log.info("configuration applied", version=mirror.apply_config(self._store, source))
        return report

    def set_drained(self, host: str, reason: str | None) -> None:
        with self._live.current() as cluster:
            if host.lower() not in cluster.hosts:
                raise InvalidRequestError(f"unknown host {host!r}; {suggest(host, cluster.hosts)}")
        mirror.set_drained(self._store, host.lower(), reason)
        log.info("resumed" if reason is None else "drained", host=host.lower())
