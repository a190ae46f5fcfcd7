"""Every Redis key. Scripts see the upper-case names here as the table `K`."""

SCHEMA_VERSION = 1

# string: SCHEMA_VERSION, as written by the first daemon
SCHEMA = "herd:schema"
# hash: last_job, config (its version), revision (counts changes of hosts), openings (counts
# events after which more might fit), used:RESOURCE (cluster-wide consumables)
CLUSTER = "herd:cluster"
# string: ConfigSource
CONFIG = "herd:config"

# hash: spec, request, shape, environment, script, fingerprint, key, state, size, waiting,
# next (the first position never granted), throttle, batch, mail, pace, submitted, started,
# ended, cancel, count:STATE, allocation (the latest), and of the deciding member: end_state,
# outcome, position
JOB = "herd:job:%s"
# list: "MILLISECONDS what happened"
JOB_EVENTS = "herd:job:%s:events"
# hash: position -> "MILLISECONDS ALLOCATION Outcome", for members that have ended
JOB_RESULTS = "herd:job:%s:results"
# set: positions that were granted, and given back unstarted
JOB_RETURNED = "herd:job:%s:returned"
# set: ids of the job's live allocations
JOB_ALLOCATIONS = "herd:job:%s:allocations"
# hash: allocation id -> Placement, kept after the allocation has gone
JOB_PLACEMENTS = "herd:job:%s:placements"
# sorted sets of job ids, scored by id and by the time of ending
ACTIVE_JOBS = "herd:jobs:active"
ENDED_JOBS = "herd:jobs:ended"
# string, by uid and key: the id of the job that the submission made
SUBMISSION = "herd:submission:%s"
# hash, by digest: data (an environment or a script), jobs (how many refer to it)
BLOB = "herd:blob:%s"
# channel: "JOB" when a job, or any of its members, has ended
ENDINGS = "herd:endings"

# hash, expiring once no job waits with this request: request, matches, config (matched under),
# pools
SHAPE = "herd:shape:%s"
# sorted set: its jobs that could take an allocation now, oldest first
SHAPE_JOBS = "herd:shape:%s:jobs"
# sets of shape ids: all, and those not yet matched under the present configuration
SHAPES = "herd:shapes"
UNMATCHED_SHAPES = "herd:shapes:unmatched"
# set: pools in which a shape waits
POOLS = "herd:pools"
# set: shapes that a queue of the pool accepts
POOL_SHAPES = "herd:pool:%s:shapes"
# hash, expiring: holder, again (another allocator was woken meanwhile)
POOL_LEASE = "herd:pool:%s:lease"

# hash: job, hosts, claim (JSON, for the release), host:NAME (assigned, prepared, ended or
# done), address:NAME (of its keeper), token, unprepared, undone, go (when), stop, running, and
# across hosts: end_state, outcome
ALLOCATION = "herd:allocation:%s"
# set: granted positions that have neither ended nor been returned
ALLOCATION_MEMBERS = "herd:allocation:%s:members"
# hash, by host: hardware, incarnation, hello, up, drained, core:CPU (its allocation),
# used:RESOURCE
LEDGER = "herd:ledger:%s"
# sorted sets of hosts, scored by the revision of their last change and by when to check ALIVE
CHANGED_HOSTS = "herd:hosts:changed"
DUE_HOSTS = "herd:hosts:due"

# An agent touches only the keys under its own herd:host:NAME: and the allocators' stream,
# and reads SCHEMA.
# string, expiring: present while the agent beats; its cards' Readings, by UUID
ALIVE = "herd:host:%s:alive"
# list: Reports that no allocator has applied yet
REPORTS = "herd:host:%s:reports"
# set: ids of the host's assignments
ASSIGNED = "herd:host:%s:assigned"
# hash: job, spec, request, environment, script, share, members, incarnation, token, placement (on
# the first host), and the orders: go (keepers' addresses), stop, cancel:POSITION
ASSIGNMENT = "herd:host:%s:assignment:%s"
# streams: the host's queue, and what was set aside from it
HOST_STREAM = "herd:host:%s:messages"
HOST_SET_ASIDE = "herd:host:%s:messages-set-aside"

# dramatiq's queues; each is a stream with one consumer group
MATCHER_QUEUE = "matcher"
ALLOCATOR_QUEUE = "allocator"
HOST_QUEUE = "host.%s"
STREAM = "herd:messages:%s"
# stream: messages that kept failing, and reports that could not be read
SET_ASIDE = "herd:messages-set-aside"


def stream_of(queue: str) -> str:
    host = queue.removeprefix(HOST_QUEUE % "")
    return STREAM % queue if host == queue else HOST_STREAM % host


def set_aside_of(queue: str) -> str:
    host = queue.removeprefix(HOST_QUEUE % "")
    return SET_ASIDE if host == queue else HOST_SET_ASIDE % host
