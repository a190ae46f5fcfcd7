"""Draws the comparison with the peers."""

from collections.abc import Sequence

from benchmarks.figures import PAGE, Figure
from benchmarks.side_by_side import ARRAY, COMMAND, LATENCY, SEPARATE

_OURS, _THEIRS = "#1b7f5c", "#9aa5b1"


def draw(figures: Sequence[Figure]) -> None:
    import matplotlib.figure  # only `make bench` installs it

    canvas = matplotlib.figure.Figure(figsize=(10, 4), layout="constrained")
    for place, work in enumerate((ARRAY, SEPARATE, LATENCY, COMMAND), 1):
        axes = canvas.add_subplot(2, 2, place)
        for figure in reversed([each for each in figures if each.what.startswith(f"{work}: ")]):
            name, median = figure.what.rpartition(": ")[2].replace("`", ""), figure.median
            spread = [[median - min(figure.samples)], [max(figure.samples) - median]]
            bar = axes.barh(
                name, median, xerr=spread, color=_OURS if name == "coreherd" else _THEIRS
            )
            axes.bar_label(bar, fmt="{:,.0f}" if median > 20 else "{:.1f}", padding=4)
        better = "less" if work.endswith("ms") else "more"
        axes.set_title(f"{work.replace('`', '')} ({better} is better)", loc="left", fontsize=10)
        axes.margins(x=0.15)
        axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "coreherd"}):
        canvas.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})
