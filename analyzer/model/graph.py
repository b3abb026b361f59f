"""A TensorFlow graph, free of protobuf."""

from collections.abc import Mapping
from typing import Any, NamedTuple

Shape = tuple[int, ...]  # -1 is a dimension of unknown size. Where the rank is unknown too, there is None instead.

MAX_RANK = 254  # TensorFlow's own limit.
MAX_KEPT_ELEMENTS = 256  # Shapes, axes and paddings are small. Larger integer tensors are data, and are not read.


class Constant(NamedTuple):
    dtype: str | None
    shape: Shape | None
    integers: tuple[int, ...] | None  # The elements of a small int32 or int64 tensor, flattened.


class Node(NamedTuple):
    """An op. An attribute is a number, a string, a dtype's name, a shape, a `Constant`, or a list of those."""

    name: str
    op: str
    inputs: tuple[str, ...]  # `node`, `node:1` or `^control`.
    device: str
    attrs: Mapping[str, Any]


class Graph(NamedTuple):
    nodes: list[Node]  # In file order. Inputs may dangle, and edges may form cycles.
