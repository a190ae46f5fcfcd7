"""config check, show and apply."""

import sys
from argparse import ArgumentParser, Namespace

from coreherd import Client, ConfigReport
from coreherd._cli.output import add_json_flag, print_json, print_table
from coreherd_shared.units import format_size
from coreherd_shared.wording import counted, printable

_EXIT_INVALID = 2


def config(parser: ArgumentParser, arguments: list[str]) -> int:
    actions = parser.add_subparsers(dest="action", required=True)
    check = actions.add_parser("check", help="list every mistake in a file")
    apply = actions.add_parser("apply", help="give a file to the running cluster")
    show = actions.add_parser("show", help="a host's settings, and where each comes from")
    for action in (check, apply):
        action.add_argument("file", metavar="FILE")
    show.add_argument("--host", required=True, metavar="NAME")
    show.add_argument("--config", metavar="FILE", help="read this file, not the running cluster")
    for action in (check, apply, show):
        add_json_flag(action)
    parsed = parser.parse_args(arguments)
    with Client() as herd:
        if parsed.action == "show":
            return _show(herd, parsed)
        if parsed.action == "check":
            return _report(herd.check_config(parsed.file), parsed, "is valid")
        return _report(herd.apply_config(parsed.file), parsed, "is applied")


def _report(report: ConfigReport, parsed: Namespace, success: str) -> int:
    if parsed.json:
        print_json(report)
    else:
        for kind, findings in (("error", report.errors), ("warning", report.warnings)):
            for finding in findings:
                print(f"{kind}: {printable(finding)}", file=sys.stderr)
        verdict = f"has {counted(len(report.errors), 'error')}" if report.errors else success
        print(printable(parsed.file), verdict)
    return _EXIT_INVALID if report.errors else 0


def _show(herd: Client, parsed: Namespace) -> int:
    settings = herd.settings(parsed.host, config=parsed.config)
    if parsed.json:
        print_json({"settings": settings})
    else:
        rows = ((name, _readable(name, each.value), each.origin) for name, each in settings.items())
        print_table([("SETTING", "VALUE", "ORIGIN"), *rows])
    return 0


def _readable(name: str, value: object) -> object:
    if name == "default_smt" and value == 1:
        return "off"
    # A large number of whole mebibytes is, in practice, a size.
    if isinstance(value, int) and value > 0 and value % 2**20 == 0:
        return f"{value} ({format_size(value)})"
    return None if value == "" else value
