"""The one override mechanism: `default,[@group=value],[host=value]`."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct


class Setting(Struct, frozen=True):
    value: Any
    origin: str
    inherits: bool = False  # the value is whatever the level above gives


class Overridable(Struct, frozen=True):
    default: Setting
    by_host: Mapping[str, Setting] = {}

    def for_host(self, host: str) -> Setting:
        return self.by_host.get(host, self.default)


class Entry(Struct, frozen=True):
    """One pair of brackets, with its hosts looked up."""

    target: str
    hosts: frozenset[str]
    setting: Setting


# One level of inner brackets is allowed, for host ranges.
_BRACKET = re.compile(r"\[((?:[^\[\]]|\[[^\[\]]*\])*)\]\s*(?:,\s*|$)")
_FORM = "write default,[@group=value],[host=value]"


def split_overrides(text: str) -> tuple[str, list[tuple[str, str]]]:
    """The default's text, and each bracket's target and value."""
    default, bracket, _ = text.partition("[")
    if not bracket:
        return text.strip(), []
    at = len(default)
    default = default.strip()
    if not default.removesuffix(","):
        raise ValueError(f"the default must come first, and may be 'inherit'; {_FORM}")
    if not default.endswith(","):
        raise ValueError(f"a comma is missing before '['; {_FORM}")
    pairs = []
    while at < len(text):
        found = _BRACKET.match(text, at)
        target, _, value = found[1].partition("=") if found else ("", "", "")
        if not (found and target.strip() and value.strip()):
            raise ValueError(f"cannot read {text[at : at + 60]!r}; {_FORM}")
        pairs.append((target.strip(), value.strip()))
        at = found.end()
    return default.removesuffix(",").strip(), pairs


def resolve_entries(
    entries: list[Entry],
) -> tuple[dict[str, Setting], dict[tuple[str, str], set[str]]]:
    """Each host's setting (host beats group), and the hosts over which two entries disagree."""
    winners: dict[str, Entry] = {}
    conflicts: dict[tuple[str, str], set[str]] = {}
    for entry in sorted(entries, key=_names_group):
        for host in entry.hosts:
            winner = winners.setdefault(host, entry)
            if _names_group(winner) == _names_group(entry) and _differ(winner, entry):
                conflicts.setdefault((winner.target, entry.target), set()).add(host)
    return {host: entry.setting for host, entry in winners.items()}, conflicts


def _names_group(entry: Entry) -> bool:
    return entry.target.startswith("@")


def _differ(one: Entry, other: Entry) -> bool:
    first, second = one.setting, other.setting
    return (first.value, first.inherits) != (second.value, second.inherits)
