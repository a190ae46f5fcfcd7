"""What `doctor` has to say of one thing."""

from typing import Literal

from msgspec import Struct


class Finding(Struct, frozen=True):
    check: str
    state: Literal["ok", "warning", "fault"]
    detail: str
    fix: str | None = None


def ok(check: str, detail: str) -> Finding:
    return Finding(check, "ok", detail)


def warning(check: str, detail: str, fix: str) -> Finding:
    return Finding(check, "warning", detail, fix)


def fault(check: str, detail: str, fix: str) -> Finding:
    return Finding(check, "fault", detail, fix)
