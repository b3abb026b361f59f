"""From a GraphDef message to a `Graph`."""

import math
from typing import Any

import numpy as np

from analyzer.model.dtypes import tensorflow_dtype
from analyzer.model.errors import DamageError, LimitError
from analyzer.model.graph import MAX_KEPT_ELEMENTS, MAX_RANK, Constant, Graph, Node, Shape
from analyzer.model.limits import MAX_SCHEDULE_LENGTH
from analyzer.parsers.schemas import Message

_MAX_TEXT_BYTES = 1024  # Longer string attributes are serialized messages.


def graph_from_message(graph_def: Message) -> Graph:
    if len(graph_def.node) > MAX_SCHEDULE_LENGTH:
        raise LimitError(f"its graph has more ops than the limit of {MAX_SCHEDULE_LENGTH:,}")
    return Graph([_node(node) for node in graph_def.node])


def _node(node: Message) -> Node:
    attrs = {name: _attribute(node.attr[name]) for name in node.attr}
    return Node(node.name, node.op, tuple(node.input), node.device, attrs)


def _attribute(attr: Message) -> Any:
    match attr.WhichOneof("value"):
        case None:
            return None
        case "s":
            return _text(attr.s)
        case "type":
            return tensorflow_dtype(attr.type)
        case "shape":
            return _shape(attr.shape)
        case "tensor":
            return _constant(attr.tensor)
        case "list":
            items = attr.list
            described = [*map(_text, items.s), *map(tensorflow_dtype, items.type), *map(_shape, items.shape)]
            return [*items.i, *items.f, *items.b, *described]
        case number:
            return getattr(attr, number)


def _text(data: bytes) -> str:
    return data[:_MAX_TEXT_BYTES].decode(errors="replace")


def _shape(shape: Message) -> Shape | None:
    if len(shape.dim) > MAX_RANK:
        raise DamageError(f"its graph has a shape of rank {len(shape.dim)}")
    # Grappler writes -2, -3, ... for unknown sizes that it knows to be equal.
    return None if shape.unknown_rank else tuple(max(dim.size, -1) for dim in shape.dim)


def _constant(tensor: Message) -> Constant:
    dtype, shape = tensorflow_dtype(tensor.dtype), _shape(tensor.tensor_shape)
    if dtype not in ("int32", "int64") or shape is None or -1 in shape or math.prod(shape) > MAX_KEPT_ELEMENTS:
        return Constant(dtype, shape, None)
    return Constant(dtype, shape, _integers(tensor, np.dtype(dtype).newbyteorder("<"), math.prod(shape)))


def _integers(tensor: Message, dtype: np.dtype[Any], count: int) -> tuple[int, ...] | None:
    if content := tensor.tensor_content:
        return tuple(np.frombuffer(content, dtype).tolist()) if len(content) == count * dtype.itemsize else None
    # A short list is filled out with its last value, and an empty one with zeros.
    listed = (tensor.int_val if dtype.itemsize == 4 else tensor.int64_val)[:count]
    return (*listed, *[listed[-1] if listed else 0] * (count - len(listed)))
