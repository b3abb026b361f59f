"""One traced TensorFlow step, free of protobuf."""

from functools import lru_cache
from typing import NamedTuple


class Output(NamedTuple):
    slot: int
    dtype: str | None
    shape: tuple[int, ...]
    requested_bytes: int
    allocated_bytes: int  # 0 where the allocator does not track sizes.
    allocator: str
    address: int  # 0 if not recorded.


class AllocatorUse(NamedTuple):
    """One node's use of one allocator. Only `in_use_bytes` covers the whole allocator."""

    allocator: str
    peak_bytes: int
    live_bytes: int
    in_use_bytes: int
    records: list[tuple[int, int]]  # (epoch microseconds, bytes); negative bytes are a release.


class NodeRun(NamedTuple):
    """One execution of a node. A node in a loop has one for each iteration, all under one name."""

    name: str
    op: str
    inputs: tuple[str, ...] | None  # `node`, `node:1` or `^control`; None where the record's label lists none.
    device: str
    start_us: int
    op_end_us: int
    start_ns: int  # From microseconds in old files.
    end_ns: int
    outputs: list[Output]
    uses: list[AllocatorUse]
    cleanup_ns: int = 0  # From the end of the op to `end_ns`.

    @property
    def counter_read_ns(self) -> int:
        """The executor reads an allocator's counter when the op has ended, and then releases the op's inputs."""
        return max(self.start_ns, self.end_ns - max(1, self.cleanup_ns))


class StepRecord(NamedTuple):
    nodes: list[NodeRun]  # In file order, which is not always start order.
    transfers: dict[str, str]  # From partition graphs: each receiving node's name, to the tensor that was sent.


@lru_cache(maxsize=1 << 16)
def split_tensor_name(name: str) -> tuple[str, int]:
    """`node:1` as ("node", 1), and `node` as ("node", 0)."""
    node, colon, slot = name.rpartition(":")
    return (node, int(slot)) if colon and slot.isascii() and slot.isdigit() and len(slot) < 10 else (name, 0)
