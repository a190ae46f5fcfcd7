"""What benchmarks find, and its place on the performance page."""

import math
import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

RUNS = 5
PAGE = Path(__file__).parent.parent / "docs/performance.md"


class Figure(NamedTuple):
    what: str
    samples: Sequence[float]
    least: float | None = None  # the target
    most: float | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def row(self) -> str:
        spread = f"{_round(min(self.samples))} to {_round(max(self.samples))}"
        target = ""
        if self.least is not None:
            target = f"≥ {self.least:g}: {_verdict(self.median >= self.least)}"
        elif self.most is not None:
            target = f"≤ {self.most:g}: {_verdict(self.median <= self.most)}"
        cells = self.what, _round(self.median), spread if len(self.samples) > 1 else "", target
        return f"| {' | '.join(cells)} |"


def _verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def _round(value: float) -> str:
    digits = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{min(3, max(0, digits))}f}"


def ratios(above: Iterable[float], below: Iterable[float]) -> list[float]:
    return [first / second for first, second in zip(above, below, strict=True)]


def table(figures: Iterable[Figure]) -> str:
    head = ["| Measure | Median | Range | Target |", "|---|--:|--:|---|"]
    return "\n".join([*head, *(figure.row for figure in figures)])


def publish(name: str, text: str) -> None:
    """Replaces what stands between the page's two comments of that name."""
    marker = f"<!-- {name} -->"
    page, found = re.subn(
        f"{marker}.*{marker}", lambda _: f"{marker}\n{text}\n{marker}", PAGE.read_text(), flags=re.S
    )
    if not found:
        raise SystemExit(f"{PAGE} has no pair of {marker}")
    PAGE.write_text(page)
