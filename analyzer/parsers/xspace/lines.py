"""Split a plane's lines into chunks of encoded events, reading a bounded window of the file at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from analyzer.model.errors import DamageError
from analyzer.model.intervals import Ints, ints
from analyzer.parsers import wire
from analyzer.parsers.files import Blob
from analyzer.parsers.xspace.decoder import Chunk
from analyzer.parsers.xspace.varints import PADDING, Buffer

WINDOW_BYTES = 1 << 22
_NAME, _TIMESTAMP, _EVENT = 2, 3, 4
_EVENT_TAG = 0x22
_STRIDE_BYTES = 1 << 12
# An event's tag, length, id and the tag of its offset. A stat begins alike, but has no field with that last tag.
_LIKELY_EVENT = re.compile(rb"\x22[\x80-\xff]?[\x04-\x7f]\x08[\x80-\xff]{0,2}[\x01-\x7f]\x10")
_FEW_EVENTS_BYTES = 1 << 17


@dataclass
class Line:
    """One thread or stream. Its name and start are known once its chunks have been read."""

    start: int
    end: int
    name: str = ""
    timestamp_ns: int = 0


def read_chunks(blob: Blob, lines: Sequence[Line]) -> Iterator[Chunk]:
    """Short lines share a chunk, because a chunk has a fixed cost."""
    pending: list[Chunk] = []
    size = 0
    for index, line in enumerate(lines):
        for chunk in _windows(blob, line, index):
            if pending and size + len(chunk.data) > WINDOW_BYTES:
                yield _merged(pending)
                pending, size = [], 0
            pending.append(chunk)
            size += len(chunk.data)
    if pending:
        yield _merged(pending)


def _merged(chunks: list[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    shift = np.repeat(np.cumsum([0, *(len(c.data) for c in chunks[:-1])]), [len(c.starts) for c in chunks])
    data, starts, ends, line = zip(*chunks, strict=True)
    return Chunk(b"".join(data), np.concatenate(starts) + shift, np.concatenate(ends) + shift, np.concatenate(line))


def _windows(blob: Blob, line: Line, index: int) -> Iterator[Chunk]:
    position, size = line.start, WINDOW_BYTES
    while position < line.end:
        size = min(size, line.end - position)
        data = blob.read(position, size) + PADDING
        starts, ends, used = _split(data, size, line)
        if len(starts):
            yield Chunk(data, starts, ends, np.full(len(starts), index))
        if used:
            position, size = position + used, WINDOW_BYTES
        elif size == line.end - position:
            raise DamageError(f"the event at byte {position:,} runs past the end of its thread")
        else:
            size *= 2


def _split(data: bytes, size: int, line: Line) -> tuple[Ints, Ints, int]:
    """The events that are whole in the first `size` bytes, and how many bytes they and the line's own fields take."""
    starts, ends, at = _walk(data, 0, min(size, _STRIDE_BYTES), size, line)
    parts = [(starts, ends)]
    while size - at > _FEW_EVENTS_BYTES:
        starts, ends, reached = _walk_in_lockstep(data, at, size)
        parts.append((starts, ends))
        # Whatever stopped it is passed one field at a time. If that came early, it is likely to come again.
        stop = reached + 2 * _STRIDE_BYTES if reached - at > _FEW_EVENTS_BYTES else size
        starts, ends, at = _walk(data, reached, min(stop, size), size, line)
        parts.append((starts, ends))
        if at < stop:
            break
    parts.append((last := _walk(data, at, size, size, line))[:2])
    return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts]), last[2]


def _walk(data: bytes, at: int, stop: int, size: int, line: Line) -> tuple[Ints, Ints, int]:
    """One field at a time, up to `stop` or to a field that `size` cuts."""
    starts, ends = [], []
    while at < stop:
        if data[at] == _EVENT_TAG and data[at + 1] < 0x80:
            number, wire_type, value, start, end = _EVENT, wire.BYTES, 0, at + 2, at + 2 + data[at + 1]
        else:
            number, wire_type, value, _, start, end = wire.read_field(data, at)
        if end > size:
            break
        if number == _EVENT and wire_type == wire.BYTES:
            starts.append(start)
            ends.append(end)
        elif number == _NAME and wire_type == wire.BYTES:
            line.name = data[start:end].decode(errors="replace")
        elif number == _TIMESTAMP and wire_type == wire.VARINT:
            line.timestamp_ns = wire.signed(value)
        at = end
    return ints(starts), ints(ends), at


def _walk_in_lockstep(data: bytes, at: int, size: int) -> tuple[Ints, Ints, int]:
    """Follow length prefixes from many likely event starts at once.

    `at` is a true start, and a walk from a true start that lands on the next guess proves that one true as well. So
    the result is exact up to the first walk that misses, which is where this stops.
    """
    guesses = [at]
    while (found := _LIKELY_EVENT.search(data, guesses[-1] + _STRIDE_BYTES, size)) is not None:
        guesses.append(found.start())
    read = Buffer(data).bytes
    position, target = ints(guesses[:-1]), ints(guesses[1:])
    proven = guesses[-1]
    bodies, ends = [ints()], [ints()]
    while len(position):
        first, second = read.take(position + 1), read.take(position + 2)
        long = first > 0x7F
        body = position + 2 + long
        end = body + first + long * ((second.astype(np.int64) - 1) << 7)
        wrong = (read.take(position) != _EVENT_TAG) | (long & (second > 0x7F)) | (end > target)
        if wrong.any():
            proven = min(proven, int(position[wrong][0]))
        bodies.append(body)
        ends.append(end)
        going = (end < target) & (end < proven)
        position, target = end[going], target[going]
    # Events do not overlap, so their starts and their ends sort alike.
    all_bodies, all_ends = np.concatenate(bodies), np.concatenate(ends)
    kept = all_bodies <= proven
    return np.sort(all_bodies[kept]), np.sort(all_ends[kept]), proven
