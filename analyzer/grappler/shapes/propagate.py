"""Carries shapes, types and small values through a graph, checked against the shapes that it declares."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from analyzer.grappler.lifetimes import data_inputs
from analyzer.grappler.shapes.array_rules import ARRAY_RULES
from analyzer.grappler.shapes.folding import FOLDS
from analyzer.grappler.shapes.math_rules import MATH_RULES
from analyzer.grappler.shapes.network_rules import NETWORK_RULES
from analyzer.grappler.shapes.op import Op, TensorInfo, each
from analyzer.grappler.shapes.output_types import output_type
from analyzer.grappler.shapes.state_rules import STATE_RULES
from analyzer.model.errors import LimitError
from analyzer.model.graph import MAX_KEPT_ELEMENTS, MAX_RANK, Node, Shape
from analyzer.model.intervals import ints
from analyzer.model.limits import MAX_SCHEDULE_LENGTH

RULES = ARRAY_RULES | MATH_RULES | NETWORK_RULES | STATE_RULES
_FORWARDED: dict[str, Callable[[Op], Sequence[TensorInfo]]] = {
    **each(
        """DebugGradientIdentity EnsureShape Enter Exit Identity LoopCond NextIteration PreventGradient Print RefEnter
        RefExit RefIdentity RefNextIteration Snapshot StopGradient""",
        lambda op: op.inputs[:1],
    ),
    **each("RefSwitch Switch", lambda op: [*op.inputs[:1]] * 2),
    "IdentityN": lambda op: op.inputs,
}
_SHAPE_ATTRS = {
    **each("EnsureShape Placeholder PlaceholderV2 PlaceholderWithDefault", "shape"),
    **each("IteratorGetNext IteratorGetNextSync OptionalGetValue", "output_shapes"),
}
# Their leading dimension depends on the data, so it is no batch size.
_DATA_DEPENDENT = ("DynamicPartition", "NonMaxSuppression", "Ragged", "Segment", "Sparse", "Unique", "Where")


class Shapes(NamedTuple):
    outputs: dict[str, list[TensorInfo] | None]  # None where even the number of outputs is unknown.
    batched_ops: list[str]  # Those whose leading dimension was taken to be the batch size.


def propagate(nodes: Sequence[Node], batch_size: int) -> Shapes:
    """`nodes` has producers before consumers."""
    shapes, tensor_count = Shapes({}, []), 0
    for node in nodes:
        inputs = []
        for producer, slot in data_inputs(node.inputs):
            produced = shapes.outputs.get(producer) or []
            inputs.append(produced[slot] if slot < len(produced) else TensorInfo())
        op = Op(node, inputs, _declared_shapes(node))
        if _takes_batch_size(op):
            shapes.batched_ops.append(node.name)
            op = op._replace(declared=[(batch_size, *s[1:]) if s and s[0] == -1 else s for s in op.declared])
        outputs = shapes.outputs[node.name] = _outputs(op)
        if (tensor_count := tensor_count + len(outputs or ())) > MAX_SCHEDULE_LENGTH:
            raise LimitError(f"its graph has more tensors than the limit of {MAX_SCHEDULE_LENGTH:,}")
    return shapes


def _declared_shapes(node: Node) -> list[Shape | None]:
    declared = node.attrs.get("_output_shapes")
    if not declared and (attr := _SHAPE_ATTRS.get(node.op)):
        declared = node.attrs.get(attr) if attr == "output_shapes" else [node.attrs.get(attr)]
    return [shape if type(shape) is tuple else None for shape in declared] if isinstance(declared, list) else []


def _takes_batch_size(op: Op) -> bool:
    """Only where a size enters the graph or no rule follows it: past a reshape, the lead may be any multiple."""
    name = op.node.op
    return (
        any(shape and shape[0] == -1 for shape in op.declared)
        and name not in RULES
        and name not in _FORWARDED
        and not any(word in name for word in _DATA_DEPENDENT)
        and all(tensor.shape is not None for tensor in op.inputs)
    )


def _outputs(op: Op) -> list[TensorInfo] | None:
    node = op.node
    if node.op in _FORWARDED:
        derived = list(_FORWARDED[node.op](op)) or None
    else:
        shapes = _attempt(RULES.get(node.op), op)
        derived = None if shapes is None else [TensorInfo(shape=_whole(shape)) for shape in shapes]
    if op.declared and len(derived or ()) != len(op.declared):
        derived = [TensorInfo()] * len(op.declared)
    if derived is None:
        return None
    outputs = []
    for slot, tensor in enumerate(derived):
        if op.declared and not _agrees(tensor.shape, op.declared[slot]):
            tensor = TensorInfo(tensor.dtype, _whole(op.declared[slot]))
        outputs.append(tensor._replace(dtype=tensor.dtype or output_type(node, slot)))
    if node.op == "VarHandleOp":
        return [TensorInfo("resource", (), variable_shape=_whole(node.attrs.get("shape")))]
    return _with_values(op, outputs)


def _with_values(op: Op, outputs: list[TensorInfo]) -> list[TensorInfo]:
    def fold(op: Op) -> list[TensorInfo]:
        values = zip(outputs, FOLDS[op.node.op](op), strict=True)
        return [tensor._replace(value=ints(value).reshape(tensor.shape or ())) for tensor, value in values]

    if op.node.op not in FOLDS or not all(map(_is_small_integer_tensor, outputs)):
        return outputs
    # A declared shape may be smaller than what the op would really make.
    if _attempt(RULES[op.node.op], op) != [tensor.shape for tensor in outputs] or op.node.attrs.get("batch_dims"):
        return outputs
    with np.errstate(all="raise"):
        return _attempt(fold, op) or outputs


def _attempt(rule: Callable[[Op], Sequence[Any]] | None, op: Op) -> list[Any] | None:
    """Rules assume a valid op. An unknown input, or one that TensorFlow would refuse, leaves the result unknown."""
    try:
        return list(rule(op)) if rule else None
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return None


def _is_small_integer_tensor(tensor: TensorInfo) -> bool:
    if tensor.dtype not in ("int32", "int64") or tensor.shape is None:
        return False
    return math.prod(size or 1 for size in tensor.shape) <= MAX_KEPT_ELEMENTS


def _whole(shape: object) -> Shape | None:
    """The shape, if every dimension is known and possible."""
    if type(shape) is tuple and len(shape) <= MAX_RANK and all(0 <= size < 2**63 for size in shape):
        return shape
    return None


def _agrees(shape: Shape | None, declared: Shape | None) -> bool:
    if shape is None or declared is None:
        return declared is None
    return len(shape) == len(declared) and all(
        stated in (-1, size) for size, stated in zip(shape, declared, strict=True)
    )
