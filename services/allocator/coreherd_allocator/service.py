"""The allocator's actors and daemon."""

import secrets

from coreherd_allocator.mail import MAIL_REQUEST, mail_spec
from coreherd_allocator.scheduler import Scheduler
from coreherd_shared import daemon
from coreherd_shared.broker import StreamsBroker
from coreherd_shared.folder import ClusterFolder
from coreherd_shared.jobs import Share
from coreherd_shared.logs import log
from coreherd_shared.store import allocations, jobs, keys
from coreherd_shared.store.connection import Store, wait_for_store
from coreherd_shared.store.mirror import ClusterMirror


class Allocator:
    def __init__(self, store: Store, leases: bool = True) -> None:
        self._store = store
        self._mirror = ClusterMirror(store)
        self._scheduler = Scheduler(store, self._mirror, secrets.token_hex(8) if leases else None)
        self.broker = StreamsBroker(store)
        for actor in (self.schedule, self.collect, self.mail):
            self.broker.add_actor(keys.ALLOCATOR_QUEUE, actor)

    def schedule(self, pool: str) -> None:
        self._scheduler.run_pass(pool)

    def collect(self, host: str) -> None:
        """Apply what a host has reported, then fill whatever room that made."""
        results = set()
        for stored in allocations.read_reports(self._store, host):
            try:
                report = allocations.decode_report(stored)
            except ValueError as error:
                log.error("set a report aside", host=host, to=keys.SET_ASIDE, error=str(error))
                allocations.set_report_aside(self._store, host, stored)
            else:
                results.add(allocations.apply_report(self._store, host, stored, report))
        if "released" in results and (pool := self._mirror.refresh().config.pool_of_host(host)):
            self.schedule(pool)

    def mail(self, job_id: str) -> None:
        job = jobs.read_job(self._store, int(job_id))
        if job and job.placement and job.spec.mail:
            host = job.placement.shares[0].host
            mailer = self._mirror.refresh().config.host_settings(host).mailer
            spec = mail_spec(job, job.placement, mailer, job.spec.mail)
            allocations.assign_mail(
                self._store, job.id, spec, MAIL_REQUEST, Share(host, 0, 1, ((),))
            )

    def sweep(self) -> None:
        for pool in allocations.sweep(self._store):
            self.broker.get_actor("schedule").send(pool)


def serve(folder: ClusterFolder) -> None:
    allocator = Allocator(wait_for_store(folder))
    daemon.hold_stop_signals()
    daemon.start_worker(allocator.broker)
    daemon.repeat_until_stopped(allocator.sweep, daemon.SWEEP_SECONDS)
