"""Tables and JSON."""

import json
from argparse import ArgumentParser
from collections.abc import Iterable, Sequence

from coreherd_shared.codec import to_plain
from coreherd_shared.wording import printable


def add_json_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def print_json(value: object) -> None:
    print(json.dumps(to_plain(value)))


def print_table(rows: Iterable[Sequence[object]], indent: str = "") -> None:
    cells = [["-" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(indent + "  ".join(map(str.ljust, row, widths)).rstrip())
