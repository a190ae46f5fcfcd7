"""Claiming resources, and applying the agents' reports, which release them."""

import secrets
from typing import Literal, cast

from coreherd_shared.assignments import Hello, Progress, Report
from coreherd_shared.codec import pack, unpack
from coreherd_shared.jobs import EXIT_OWN_FAILURE, Claim, JobSpec, Outcome, Request, Share
from coreherd_shared.store import keys
from coreherd_shared.store.connection import Store
from coreherd_shared.store.shapes import Head, Shape

Verdict = Literal["claimed", "job_gone", "config_changed", "taken"]
Applied = Literal["applied", "released", "superseded"]
_REPORTS_AT_ONCE = 256


def claim(
    store: Store, shape: Shape, job: int, proposal: Claim, grant: int
) -> tuple[Verdict, Head | None]:
    """The verdict, and the shape's oldest job after it."""
    verdict, head = store.run(
        "claim",
        allocation=secrets.token_hex(8),
        token=secrets.token_hex(16),
        job=str(job),
        shape=shape.id,
        config=shape.config,
        grant=grant,
        placement=pack(proposal.placement),
        charges=proposal.cluster_charges,
        hosts=[
            {
                "name": share.host,
                "share": pack(share),
                "hello": hold.hello,
                "cores": hold.cores,
                "charges": hold.charges,
                "alike": hold.alike,
            }
            for share, hold in zip(proposal.placement.shares, proposal.holds, strict=True)
        ],
    )
    return verdict.decode(), Head(*map(int, head)) if head else None


def read_reports(store: Store, host: str) -> list[bytes]:
    return list(store.redis.lrange(keys.REPORTS % host, 0, _REPORTS_AT_ONCE - 1))


def decode_report(stored: bytes) -> Report:
    """Raises ValueError if it is not a report."""
    return unpack(stored, Report)  # type: ignore[arg-type]  # msgspec takes unions; mypy cannot say so


def set_report_aside(store: Store, host: str, stored: bytes) -> None:
    store.run("unreadable_report", host=host, report=stored)


def apply_report(store: Store, host: str, stored: bytes, report: Report) -> Applied:
    """'released' means that the host may have more room than before."""
    if isinstance(report, Progress):
        reply = _apply_progress(store, host, stored, report)
    elif isinstance(report, Hello):
        hardware = pack(report.hardware)
        reply = store.run(
            "presence", host=host, report=stored, hardware=hardware, incarnation=report.incarnation
        )
    else:
        reply = store.run("presence", host=host, report=stored)
    return cast(Applied, reply.decode())


def _apply_progress(store: Store, host: str, stored: bytes, report: Progress) -> bytes:
    seconds = [outcome.seconds for _, outcome in report.ended]
    withdrawn = Outcome("lost", EXIT_OWN_FAILURE, f"{host} gave up its part of the job")
    reply: bytes = store.run(
        "progress",
        host=host,
        report=stored,
        allocation=report.assignment,
        address=report.address,
        prepared=report.prepared,
        running=None if report.running is None else str(report.running),
        failure=report.failure and _for_lua(report.failure),
        ended=[{"position": str(at), **_for_lua(outcome)} for at, outcome in report.ended],
        returned=[str(position) for position in report.returned],
        pace=1 + int(1e6 * sum(seconds) / len(seconds)) if seconds else None,
        done=report.done,
        withdrawn=_for_lua(withdrawn),
    )
    return reply


def _for_lua(outcome: Outcome) -> dict[str, object]:
    return {"state": outcome.state, "outcome": pack(outcome)}


def assign_mail(store: Store, job: int, spec: JobSpec, request: Request, share: Share) -> None:
    store.run(
        "mail",
        job=str(job),
        host=share.host,
        spec=pack(spec),
        request=pack(request),
        share=pack(share),
    )


def sweep(store: Store) -> list[str]:
    """Marks silent hosts down, and names the pools in which something waits."""
    return [pool.decode() for pool in store.run("sweep")]
