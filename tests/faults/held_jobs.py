"""Jobs that run until a test lets them end."""

from tests.system.cluster import running, text_of, until_exists


def held_job(lab, name, then="true", **options):
    """Each attempt adds its host and pid to the file NAME, then waits for NAME.HOST."""
    gate = until_exists(f"{name}.$COREHERD_HOST")
    job = lab.herd.submit(
        ["sh", "-c", f"echo $COREHERD_HOST $$ >> {name}; {gate}; {then}"], **options
    )
    running(job)
    return job


def attempts(name, count=1):
    return [line.split() for line in text_of(name, count).splitlines()]
