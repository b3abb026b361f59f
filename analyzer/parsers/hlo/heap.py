"""Lifetimes of temporaries from XLA's heap trace, in which time is the index of an event."""

from collections import Counter

from analyzer.model.errors import DamageError
from analyzer.model.intervals import Owner
from analyzer.parsers.hlo.module import Module
from analyzer.parsers.schemas import Message

_ALLOCATE, _FREE, _SHARE = 0, 1, 2


def replay(module: Module, trace: Message) -> list[tuple[Owner, int, int, int]]:
    """(owner, size, start, end) of each stretch in which some buffer holds a block of the heap."""
    root_of: dict[int, int] = {}
    holders: Counter[int] = Counter()
    opened: dict[int, tuple[int, int]] = {}
    rows = []

    def close(root: int, end: int) -> None:
        first_holder, start = opened.pop(root)
        rows.append((module.owner(module.buffer(first_holder), "temporary"), module.buffer(root).size, start, end))

    for tick, event in enumerate(trace.events):
        kind, buffer = event.kind, event.buffer_id
        root = buffer if kind == _ALLOCATE else root_of.get(event.share_with_canonical_id if kind == _SHARE else buffer)
        if root is None or kind not in (_ALLOCATE, _FREE, _SHARE) or (kind == _FREE and not holders[root]):
            raise DamageError(f"the heap trace of {module.proto.name!r} uses a buffer that it never allocated")
        root_of[buffer] = root
        holders[root] += -1 if kind == _FREE else 1
        if not holders[root]:
            close(root, tick)
        elif root not in opened:  # A freed block is reopened when an op works in place.
            opened[root] = (buffer, tick)
    for root in list(opened):
        close(root, len(trace.events))
    return rows
