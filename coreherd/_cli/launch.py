"""run, submit and batch."""

import argparse
from argparse import ArgumentParser

from coreherd import Client, Job, _options
from coreherd._cli.main import tell


def _parse(parser: ArgumentParser, arguments: list[str], what: str) -> argparse.Namespace:
    parser.usage = f"%(prog)s [OPTIONS] {what} [ARGUMENT ...]"
    _options.add_flags(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parsed = parser.parse_args(arguments)
    if parsed.command[:1] == ["--"]:
        del parsed.command[0]
    if not parsed.command:
        parser.error(f"{what.strip('- ')} is missing")
    return parsed


def _print_id(job: Job, as_json: bool) -> None:
    print(f'{{"id": {job.id}}}' if as_json else job.id)


def submit(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    parsed = _parse(parser, arguments, "-- COMMAND")
    with Client() as herd:
        _print_id(herd.submit(parsed.command, **_options.from_flags(parsed)), parsed.json)


def batch(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    parsed = _parse(parser, arguments, "SCRIPT")
    script, *rest = parsed.command
    with Client() as herd:
        _print_id(herd.batch(script, rest, **_options.from_flags(parsed)), parsed.json)


def run(parser: ArgumentParser, arguments: list[str]) -> int:
    from coreherd._cli.jobs import report_end

    parser.add_argument("--local", action="store_true", help="use a throwaway cluster")
    parsed = _parse(parser, arguments, "-- COMMAND")
    options = _options.from_flags(parsed)
    with Client.local() if parsed.local else Client() as herd:
        return report_end(herd.run(parsed.command, on_wait=_tell_why, **options))


def _tell_why(job: Job) -> None:
    if reasons := job.why():
        tell("\n".join([f"job {job} is waiting:", *reasons]))
