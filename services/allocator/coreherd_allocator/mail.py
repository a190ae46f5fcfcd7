"""The errand that tells a job's owner how it ended."""

from msgspec import structs

from coreherd_shared.hostnames import fold_hosts
from coreherd_shared.jobs import JobSpec, Placement, Request
from coreherd_shared.store.records import JobRecord
from coreherd_shared.wording import printable

MAIL_REQUEST = Request(time=60)


def mail_spec(job: JobRecord, placement: Placement, mailer: str, address: str) -> JobSpec:
    subject = f"coreherd job {job.id} ({printable(job.spec.name)}) {job.state}"
    lines = [
        subject,
        f"hosts: {fold_hosts(share.host for share in placement.shares)}",
        f"exit code: {job.outcome.exit_code if job.outcome else 0}",
        *([f"reason: {printable(job.outcome.reason)}"] if job.outcome else []),
    ]
    return structs.replace(
        job.spec,
        command=(mailer, "-s", subject, address),
        input="".join(f"{line}\n" for line in lines).encode(),
        directory="/",
        output="/dev/null",
        error=None,
        batch=False,
        array=None,
        stream=None,
        warning=None,
    )
