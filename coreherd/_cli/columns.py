"""Fits a table to a terminal's width, leaving nothing out."""

import textwrap
from collections.abc import Iterator, Sequence

_GAP = "  "
# A last column that is wider than this is prose, and is wrapped to no less.
_NARROWEST_PROSE = 24


def lay_out(rows: Sequence[Sequence[str]], room: int) -> Iterator[str]:
    """Columns that do not fit go on in another table, which repeats the first."""
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    if not widths:
        return
    prose = len(widths) - 1 if len(widths) > 1 and widths[-1] > _NARROWEST_PROSE else None
    blocks = [[0]]
    for column in range(1, len(widths)):
        needed = sum(widths[each] + len(_GAP) for each in blocks[-1]) + widths[column]
        if needed > room and column != prose and len(blocks[-1]) > 1:
            blocks.append([0])
        blocks[-1].append(column)
    for block in blocks:
        if block is not blocks[0]:
            yield ""
        for row in rows:
            start = "".join(_padded(row[each], widths[each]) + _GAP for each in block[:-1])
            yield from _ending(start, row[block[-1]], room)


def _ending(start: str, text: str, room: int) -> list[str]:
    """A row's last cell stands in its column if there is room for prose, or else below the row."""
    left = room - _width(start)
    if _width(text) <= left:
        return [start + text]
    indent = _width(start) if left >= _NARROWEST_PROSE else 2 * len(_GAP)
    # A path or a name stays in one piece, so that it can be copied.
    wrapped = textwrap.wrap(
        text, max(1, room - indent), break_long_words=False, break_on_hyphens=False
    )
    lines = [" " * indent + line for line in wrapped]
    if left >= _NARROWEST_PROSE and wrapped:
        return [start + wrapped[0], *lines[1:]]
    return [start, *lines]


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
