"""Protobuf's wire format, one field at a time: for recognising a file, and for walking one too large to decode."""

from collections.abc import Iterator
from typing import NamedTuple

from analyzer.model.errors import DamageError
from analyzer.parsers.files import Blob

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5
MAX_HEADER_BYTES = 20
_WINDOW_BYTES = 1 << 16


class Field(NamedTuple):
    number: int
    wire_type: int
    value: int  # Of a varint.
    header: int  # Where the field begins.
    start: int  # Where its payload begins.
    end: int


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value & (2**64 - 1), at + count + 1
    raise DamageError("an integer in it has no end")


def read_field(data: bytes, at: int, base: int = 0) -> Field:
    """The field at `data[at]`, with positions counted from `base`. Its payload may end beyond `data`."""
    tag, start = read_varint(data, at)
    number, wire_type, value = tag >> 3, tag & 7, 0
    if wire_type == VARINT:
        value, end = read_varint(data, start)
    elif wire_type == BYTES:
        length, start = read_varint(data, start)
        end = start + length
    elif wire_type in (FIXED64, FIXED32):
        end = start + (8 if wire_type == FIXED64 else 4)
    else:
        number = 0
    if not 0 < number < 1 << 29:
        raise DamageError(f"byte {base + at:,} begins no field")
    return Field(number, wire_type, value, base + at, base + start, base + end)


def walk(blob: Blob, start: int, end: int) -> Iterator[Field]:
    """The fields between two offsets, without their payloads. The last may claim to end beyond `end`."""
    window, base = b"", start
    while start < end:
        if start + MAX_HEADER_BYTES > base + len(window) < end:
            window, base = blob.read(start, min(_WINDOW_BYTES, end - start)), start
        field = read_field(window, start - base, base)
        yield field
        start = field.end


def peek(data: bytes, count: int = 6) -> list[tuple[int, bytes | None]]:
    """The first fields of what may be a message, as far as they decode: (number, payload or None for a number)."""
    fields: list[tuple[int, bytes | None]] = []
    at = 0
    while at < len(data) and len(fields) < count:
        try:
            field = read_field(data, at)
        except DamageError:
            break
        fields.append((field.number, data[field.start : field.end] if field.wire_type == BYTES else None))
        at = field.end
    return fields


def first_payload(data: bytes, number: int) -> bytes:
    """The payload of the first field, if it has this number."""
    return next((payload or b"" for found, payload in peek(data, 1) if found == number), b"")


def is_name(data: bytes | None) -> bool:
    return data is not None and bool(data) and data.decode(errors="replace").isprintable()


def signed(value: int) -> int:
    return value - (1 << 64) if value >= 1 << 63 else value
