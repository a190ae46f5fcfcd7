import pytest
import redis

from coreherd_allocator.service import Allocator
from coreherd_broker_matcher.service import Matcher
from coreherd_shared.store import keys
from tests.support import wait_until


def fill(store):
    store.redis.config_set("maxmemory", 1)


def test_submissions_are_refused_but_jobs_finish_and_cancel(rig):
    host = rig.host("a", cores=1)
    running, waiting, unwanted = rig.start(), rig.start(), rig.start()
    fill(rig.store)
    with pytest.raises(redis.exceptions.OutOfMemoryError):
        rig.submit()
    rig.cancel(unwanted)
    host.beat()
    rig.run_to_the_end(host)
    states = [rig.job(job).state for job in (running, waiting, unwanted)]
    assert states == ["completed", "completed", "cancelled"]


def test_services_started_on_a_full_redis_work_off_the_queue(rig, start_worker):
    host = rig.host("a")
    job = rig.submit()
    rig.take_messages(keys.MATCHER_QUEUE)
    fill(rig.store)
    for service in (Matcher(rig.store), Allocator(rig.store)):
        start_worker(service.broker)
        service.sweep()
    host.finish(wait_until(host.assignments, seconds=10)[0])
    wait_until(lambda: rig.job(job).state == "completed")
    wait_until(lambda: rig.store.redis.xlen(keys.stream_of(keys.ALLOCATOR_QUEUE)) == 0)
    assert rig.store.redis.exists(keys.SET_ASIDE) == 0
