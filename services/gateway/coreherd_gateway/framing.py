"""Reads a request: its length, then msgpack. Neither may cost much more than it weighs."""

import socket

import msgpack

from coreherd_shared import wire
from coreherd_shared.errors import InvalidRequestError
from coreherd_shared.units import format_size

STALL_SECONDS = 10
MOST_VALUES = 200_000
_MAPS = {*range(0x80, 0x90), 0xDE, 0xDF}
_ARRAYS = {*range(0x90, 0xA0), 0xDC, 0xDD}


def read_length(connection: socket.socket) -> int:
    """Waits as long as it takes: an idle client is no fault."""
    connection.settimeout(None)
    length = int.from_bytes(_read(connection, wire.LENGTH_BYTES))
    if length > wire.LARGEST_REQUEST:
        raise InvalidRequestError(f"a request is at most {format_size(wire.LARGEST_REQUEST)}")
    return length


def read_request(connection: socket.socket, length: int) -> object:
    connection.settimeout(STALL_SECONDS)
    data = _read(connection, length)
    try:
        _check_size(data)
        return wire.decode(data)
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise InvalidRequestError(f"malformed request: {error!r:.200}") from None


def _read(connection: socket.socket, length: int) -> bytes:
    data = bytearray()
    while len(data) < length:
        if not (piece := connection.recv(min(length - len(data), 4 * wire.CHUNK))):
            raise ConnectionResetError("the client has gone")
        data += piece
    return bytes(data)


def _check_size(data: bytes) -> None:
    """One byte can stand for a list, and a header for room that is never filled."""
    scanner = msgpack.Unpacker(read_size=min(len(data), wire.CHUNK) or 1)
    scanner.feed(data)
    if len(data) <= wire.CHUNK:
        scanner.skip()
        return
    promised, seen = 1, 0
    while seen < promised:
        first = data[scanner.tell() : scanner.tell() + 1] or b"\0"
        if first[0] in _MAPS:
            promised += 2 * scanner.read_map_header()
        elif first[0] in _ARRAYS:
            promised += scanner.read_array_header()
        else:
            scanner.skip()
        seen += 1
        if promised > MOST_VALUES:
            raise InvalidRequestError(f"a request holds at most {MOST_VALUES:,} words and values")
