"""Runs the command that this program is named for, and turns errors into messages."""

import importlib
import io
import os
import signal
import sys
import warnings
from typing import NoReturn

from coreherd_shared.errors import CoreherdError
from coreherd_shared.wording import printable

_EXIT_INTERRUPTED = 130


def tell(message: object) -> None:
    lines = "\n  ".join(map(printable, str(message).split("\n")))
    print(f"{os.path.basename(sys.argv[0])}: {lines}", file=sys.stderr)


def main() -> NoReturn:
    name = os.path.basename(sys.argv[0])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = lambda message, *_args, **_kwargs: tell(f"warning: {message}")
    try:
        status = importlib.import_module(f"coreherd._slurm.{name}").main(sys.argv[1:])
        print(end="", flush=True)
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except (CoreherdError, OSError) as error:
        tell(f"error: {error}")
        status = 1
    except KeyboardInterrupt:
        status = _EXIT_INTERRUPTED
    sys.exit(status)
