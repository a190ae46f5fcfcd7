"""Jobs and members of arrays as users see them."""

import os
from collections.abc import Callable

from coreherd_gateway.cluster_views import task_infos
from coreherd_shared.hostnames import fold_hosts
from coreherd_shared.jobs import Outcome, Request, fill_path
from coreherd_shared.store.jobs import JobRecord
from coreherd_shared.views import Event, JobInfo

WhyWaiting = Callable[[Request], list[str]]


def job_info(job: JobRecord, index: int | None, why_waiting: WhyWaiting, brief: bool) -> JobInfo:
    """With `index`, of that member; `job` was then read for it. `brief` leaves out the bulk."""
    spec = job.spec
    state, outcome, started, ended = job.state, job.outcome, job.started, job.ended
    if index is not None:
        state, outcome, started, ended = _member_status(job, index)
    elif state == "completed":
        outcome = Outcome("completed", 0)
    reasons = [_with_member(job, index, outcome.reason)] if outcome and outcome.reason else []
    if ended is None and (state == "pending" or index is None):
        reasons = _present_reasons(job, index, why_waiting) + reasons
    whole_array = spec.array is not None and index is None
    placed = job.placement if ended or job.allocations else None
    return JobInfo(
        id=job.id,
        index=index,
        name=spec.name,
        user=spec.user,
        state=state,
        exit_code=outcome.exit_code if outcome and ended else None,
        reasons=reasons,
        command=list(spec.command),
        directory=spec.directory,
        queue=job.placement.match.queue if job.placement else None,
        tasks=task_infos(placed) if placed and not whole_array and not brief else [],
        output_files=[] if whole_array or brief else _output_files(job, index),
        submitted=job.submitted,
        started=started,
        ended=ended,
        array=str(spec.array) if spec.array else None,
        members=_member_counts(job) if whole_array else {},
        events=[] if brief else [Event(time=time, what=what) for time, what in job.events],
    )


def _member_status(
    job: JobRecord, index: int
) -> tuple[str, Outcome | None, float | None, float | None]:
    if job.result:
        outcome, ended = job.result.outcome, job.result.ended
        return outcome.state, outcome, ended - outcome.seconds if outcome.seconds else None, ended
    assert job.spec.array
    for allocation in job.allocations:
        if allocation.holds_member:
            running = allocation.running == job.spec.array.position_of(index)
            return "running" if running else "pending", None, None, None
    if job.cancel:
        return "cancelled", job.cancel, None, job.ended or job.events[-1][0]
    return "pending", None, None, None


def _with_member(job: JobRecord, index: int | None, reason: str) -> str:
    if job.spec.array and index is None and job.deciding_position is not None:
        return f"member {job.id}.{job.spec.array.index_at(job.deciding_position)}: {reason}"
    return reason


def _present_reasons(job: JobRecord, index: int | None, why_waiting: WhyWaiting) -> list[str]:
    if job.cancel:
        return ["it was cancelled, and its processes are being ended"]
    holding = [each for each in job.allocations if each.holds_member or not job.spec.array]
    if holding:
        hosts = fold_hosts(holding[0].hosts)
        return [f"it is starting on {hosts}"] if job.state == "pending" or index is not None else []
    if job.spec.array and index is None and all(each.running is None for each in job.allocations):
        return _idle_array_reasons(job, why_waiting)
    if not job.waiting:
        return []
    if job.spec.array and 0 < job.spec.array.throttle <= len(job.allocations):
        return [f"the array's throttle lets {job.spec.array.throttle} run at once"]
    return why_waiting(job.request)


def _idle_array_reasons(job: JobRecord, why_waiting: WhyWaiting) -> list[str]:
    """An array stays `running` between its members, however long the next has to wait."""
    if job.allocations:
        hosts = fold_hosts({host for each in job.allocations for host in each.hosts})
        reasons = [f"it is waiting to hear from {hosts}"]
    else:
        reasons = why_waiting(job.request)
    if job.state == "running" and reasons:
        return [f"no member is running; {reasons[0]}", *reasons[1:]]
    return reasons


def _member_counts(job: JobRecord) -> dict[str, int]:
    assert job.spec.array
    running = sum(allocation.running is not None for allocation in job.allocations)
    pending = job.spec.array.size - running - sum(job.ended_counts.values())
    counts = {"pending": pending, "running": running, **job.ended_counts}
    return {state: count for state, count in counts.items() if count}


def _output_files(job: JobRecord, index: int | None) -> list[str]:
    spec = job.spec
    size = job.placement.shares[0].size if job.placement and not spec.batch else 1
    paths = (
        os.path.join(spec.directory, fill_path(template, job.id, index, rank))
        for template in (spec.output, spec.error)
        if template
        for rank in range(size if "{rank}" in template else 1)
    )
    return list(dict.fromkeys(paths))
