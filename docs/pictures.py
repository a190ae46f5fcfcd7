"""Makes the README's pictures from real screens. In the checkout: python -m docs.pictures"""

import itertools
import os
import shlex
import tempfile
from html import escape

from tests.support import CHECKOUT, wait_until
from tests.system.cluster import COREHERD, Cluster
from tests.terminal import Terminal

PLAN = "plan --config examples/site.toml -n 2 -c 10"
JOBS = [
    {"name": "weather", "tasks": 20},
    {"name": "train", "tasks": 2, "threads": 4, "gpus": 2},
    {"name": "align", "threads": 6},
    {"name": "render", "array": "1-40%3", "threads": 3, "gpus": 1},
    {"name": "fold", "threads": 6, "gpus": 1},
    {"name": "ocean", "tasks": 24},
    {"name": "finetune", "tasks": 4, "gpus": 4},
    {"name": "report", "after": 1},
]
WIDTH, HEIGHT, MARGIN = 8.4, 18, 12
PAPER, INK = "#14171c", "#d7dae0"
COLOURS = {
    "black": PAPER,
    "red": "#e06c75",
    "green": "#98c379",
    "brown": "#e5c07b",
    "blue": "#61afef",
    "magenta": "#c678dd",
    "cyan": "#56b6c2",
}


def svg(command, terminal):
    rows = len(terminal.text().split("\n"))
    width = 2 * MARGIN + WIDTH * max(
        len(line) for line in [f"$ {command}", *terminal.text().split("\n")]
    )
    parts = [_text(0, 0, f"$ {command}", COLOURS["green"], False)]
    for row in range(rows):
        cells = (terminal.screen.buffer[row][at] for at in range(terminal.screen.columns))
        column = 0
        for (ink, paper, bold), run in itertools.groupby(cells, _look):
            text = "".join(cell.data for cell in run)
            if paper != PAPER:
                parts.append(
                    f'<rect x="{MARGIN + column * WIDTH:g}" y="{MARGIN + (row + 1) * HEIGHT + 1}" '
                    f'width="{len(text) * WIDTH:g}" height="{HEIGHT - 2}" fill="{paper}"/>'
                )
            if text.strip():
                indent = len(text) - len(text.lstrip())
                parts.append(_text(column + indent, row + 1, text.strip(), ink, bold))
            column += len(text)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}" '
            f'height="{2 * MARGIN + (rows + 1) * HEIGHT}" font-size="14" xml:space="preserve" '
            'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace">',
            f'<rect width="100%" height="100%" rx="6" fill="{PAPER}"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _look(cell):
    ink, paper = COLOURS.get(cell.fg, INK), COLOURS.get(cell.bg, PAPER)
    return (paper, ink, cell.bold) if cell.reverse else (ink, paper, cell.bold)


def _text(column, row, text, ink, bold):
    weight = ' font-weight="bold"' * bold
    return (
        f'<text x="{MARGIN + column * WIDTH:g}" y="{MARGIN + row * HEIGHT + 14}" fill="{ink}" '
        f'textLength="{len(text) * WIDTH:g}"{weight}>{escape(text)}</text>'
    )


def picture_of_plan():
    with Terminal(["env", "-C", CHECKOUT, COREHERD, *shlex.split(PLAN)], os.environ) as terminal:
        assert terminal.status() == 0
        return svg(f"coreherd {PLAN}", terminal)


def picture_of_top():
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(folder)
        cluster.herd.up(config=CHECKOUT / "examples/gpus.toml", simulate=True)
        try:
            for options in JOBS:
                job = cluster.herd.submit(["sleep", "600"], output="/dev/null", **options)
                wait_until(job.why, lambda reasons: not any("it is " in each for each in reasons))
            with Terminal([COREHERD, "top"], cluster.environment, 110, 20) as terminal:
                terminal.shows("RUNNING 5", "WAITING 3", "3 running", "q quit")
                return svg("coreherd top", terminal)
        finally:
            cluster.herd.down()


if __name__ == "__main__":
    (CHECKOUT / "docs/plan.svg").write_text(picture_of_plan())
    (CHECKOUT / "docs/top.svg").write_text(picture_of_top())
