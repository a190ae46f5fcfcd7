"""One pass over a pool: the oldest job of each shape in turn, until nothing more fits."""

import heapq
import time

from coreherd_allocator.grants import grant_size
from coreherd_allocator.placement import place
from coreherd_allocator.room import Demand
from coreherd_shared.hostnames import fold_hosts
from coreherd_shared.jobs import Claim
from coreherd_shared.logs import log
from coreherd_shared.store import allocations, shapes
from coreherd_shared.store.connection import Store
from coreherd_shared.store.mirror import ClusterMirror
from coreherd_shared.store.shapes import Head, Shape

# Well within the lease, and short enough that reports do not pile up behind a pass.
_LONGEST_PASS_SECONDS = shapes.LEASE_SECONDS / 8


class Scheduler:
    def __init__(self, store: Store, mirror: ClusterMirror, holder: str | None) -> None:
        """Without a `holder` it takes no lease: order suffers, safety does not."""
        self._store = store
        self._mirror = mirror
        self._holder = holder
        self._blocked: set[str] = set()
        self._blocked_at = 0

    def run_pass(self, pool: str) -> None:
        waiting = shapes.begin_pass(self._store, pool, self._holder)
        if not waiting:
            return
        queue = [(head.job, head, shape) for shape, head in waiting]
        heapq.heapify(queue)
        deadline = time.monotonic() + _LONGEST_PASS_SECONDS
        self._refresh()
        while queue and time.monotonic() < deadline:
            _, head, shape = heapq.heappop(queue)
            if proposal := self._propose(shape):
                if following := self._claim(shape, head, proposal):
                    heapq.heappush(queue, (following.job, following, shape))
                if queue and self._refresh():
                    break  # older jobs, passed over above, have first call on what was freed
        shapes.end_pass(self._store, pool, self._holder, again=bool(queue))

    def _refresh(self) -> bool:
        """True if a shape that did not fit now might."""
        self._mirror.refresh()
        if self._mirror.openings == self._blocked_at:
            return False
        any_blocked = bool(self._blocked)
        self._blocked, self._blocked_at = set(), self._mirror.openings
        return any_blocked

    def _propose(self, shape: Shape) -> Claim | None:
        # A shape matched under another configuration comes back through the matcher.
        if shape.id in self._blocked or shape.config != self._mirror.config_version:
            return None
        cluster = self._mirror.cluster
        try:
            demand = Demand(shape.request, cluster.config)
        except ValueError:  # it names something since removed; `why` says what
            proposal = None
        else:
            proposal = place(demand, shape.matches, cluster)
        if proposal is None:
            self._blocked.add(shape.id)
        return proposal

    def _claim(self, shape: Shape, head: Head, proposal: Claim) -> Head | None:
        shares = proposal.placement.shares
        grant = grant_size(head.waiting, head.allocations, head.pace, len(shares))
        verdict, following = allocations.claim(self._store, shape, head.job, proposal, grant)
        if verdict == "claimed":
            hosts = fold_hosts(share.host for share in shares)
            log.info("placed", job=head.job, host=hosts, queue=proposal.placement.match.queue)
        return following
