"""Numbers, times and lists as Grid Engine writes them. Parsers raise ValueError."""

import re
from fractions import Fraction

_NUMBER = re.compile(
    r"(?:(0[xX][\da-fA-F]{1,16})|(0[0-7]{1,20})|(-?\d{1,20}(?:\.\d{0,20})?))([kmgtKMGT]?)", re.ASCII
)
# Unlike ours, small letters are powers of 1000.
_MULTIPLIERS = {
    "": 1,
    **{letter: 1000**power for power, letter in enumerate("kmgt", 1)},
    **{letter: 1024**power for power, letter in enumerate("KMGT", 1)},
}


def is_unset(text: str) -> bool:
    return text.upper() in ("", "NONE", "INFINITY", "UNDEFINED")


def parse_number(text: str) -> Fraction:
    found = _NUMBER.fullmatch(text)
    if not found:
        raise ValueError(f"{text!r} is not a number; write one like 8, 512M or 1.5G")
    hexadecimal, octal, decimal, suffix = found.groups()
    number = int(hexadecimal, 16) if hexadecimal else int(octal, 8) if octal else Fraction(decimal)
    return Fraction(number * _MULTIPLIERS[suffix])


def parse_whole(text: str) -> int:
    if (number := parse_number(text)).denominator != 1:
        raise ValueError(f"{text!r} is not a whole number")
    return int(number)


def parse_time(text: str) -> int | None:
    """Seconds, or None for no limit."""
    if is_unset(text):
        return None
    if ":" not in text:
        return int(parse_number(text))
    if not (found := re.fullmatch(r"(\d{0,9}):(\d{0,9}):(\d{0,9})", text, re.ASCII)):
        raise ValueError(f"{text!r} is not a time; write seconds, or hours:minutes:seconds")
    hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return hours * 3600 + minutes * 60 + seconds


def parse_names(text: str) -> tuple[str, ...]:
    return () if is_unset(text) else tuple(dict.fromkeys(text.replace(",", " ").split()))


def parse_pairs(text: str) -> dict[str, str]:
    """`a=1,b=2 c=2(x y)`, with the names in small letters."""
    pairs: dict[str, str] = {}
    tight = "=".join(map(str.strip, text.split("=")))
    for entry in [] if is_unset(text) else re.findall(r"(?:\([^()]*\)|[^\s,])+", tight):
        name, _, value = entry.partition("=")
        if not (name and value):
            raise ValueError(f"cannot read {entry[:60]!r}; write name=value")
        if name.lower() in pairs:
            raise ValueError(f"{name} is given twice; remove one")
        pairs[name.lower()] = value
    return pairs
