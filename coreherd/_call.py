"""The files that carry a function to its job and the outcome back, and the task that reads them.

A *stem* is a path without its suffix. A job has a function, and for each *piece* (a member of an
array, or the job itself) a list of calls. Only the user's own processes ever unpickle these.
"""

import io
import marshal
import os
import pickle
import sys
import traceback
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

Call = tuple[tuple[Any, ...], dict[str, Any]]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    # cloudpickle drops the names of source files, without which a traceback shows no lines.
    dispatch_table: Mapping[type, object] = ChainMap(
        {CodeType: lambda code: (marshal.loads, (marshal.dumps(code),))},
        cloudpickle.Pickler.dispatch_table,
    )


def _pickled(value: object) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


def write_function(stem: str, function: Callable[..., object]) -> None:
    # The path comes first: it is needed to find the function's module.
    path = [os.path.abspath(entry) for entry in sys.path]
    _write(f"{stem}.function", (path, _pickled(function)))


def write_calls(piece: str, calls: Sequence[Call]) -> None:
    _write(f"{piece}.calls", calls)


def read_results(piece: str) -> list[Any]:
    return list(_read(f"{piece}.results"))


def read_error(piece: str) -> tuple[str, BaseException | None]:
    """The traceback, and the exception if it could be carried here."""
    text, pickled = _read(f"{piece}.error")
    try:
        return text, pickle.loads(pickled)
    except Exception:
        return text, None


def _read(path: str) -> Any:
    with open(path, "rb") as file:
        return pickle.load(file)


def _write(path: str, value: object) -> None:
    """Whole or not at all: several ranks may write it, and any may be killed."""
    unfinished = f"{path}.{os.environ.get('COREHERD_RANK')}"
    with open(unfinished, "wb") as file:
        _Pickler(file).dump(value)
    os.replace(unfinished, path)


def _write_error(piece: str, error: BaseException) -> None:
    assert error.__traceback__
    text = "".join(traceback.format_exception(type(error), error, error.__traceback__.tb_next))
    try:
        pickled = _pickled(error)
    except Exception:
        pickled = b""
    _write(f"{piece}.error", (text, pickled))


def _perform(stem: str, piece: str) -> int:
    sys.path[:], pickled = _read(f"{stem}.function")
    try:
        function, results = pickle.loads(pickled), []
        for arguments, keywords in _read(f"{piece}.calls"):
            results.append(function(*arguments, **keywords))
        if os.environ["COREHERD_RANK"] == "0":
            _write(f"{piece}.results", results)
    except BaseException as error:
        _write_error(piece, error)
        return 1
    return 0


if __name__ == "__main__":
    stem, *in_array = sys.argv[1:]
    sys.exit(_perform(stem, f"{stem}.{os.environ['COREHERD_INDEX']}" if in_array else stem))
