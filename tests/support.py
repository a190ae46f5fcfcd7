"""Helpers for every suite."""

import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
REFERENCE = CHECKOUT.parent / "shared"
EXAMPLE_SITE = CHECKOUT / "examples/site.toml"


def wait_until(look, accept=bool, seconds=30):
    """Returns what `look` gave once `accept` liked it; a failure shows the last thing seen."""
    deadline = time.monotonic() + seconds
    while not accept(seen := look()):
        assert time.monotonic() < deadline, f"still {seen!r} after {seconds} s"
        time.sleep(0.01)
    return seen
