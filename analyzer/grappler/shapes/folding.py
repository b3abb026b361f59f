"""The values of small integer tensors. Gradient graphs work out most of their shapes from these at run time.

A fold runs only once its output is known to be small, and its result is reshaped to that output's shape.
"""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from analyzer.grappler.shapes.math_rules import broadcast_axes
from analyzer.grappler.shapes.op import Op, broadcast, each, known, strided_index
from analyzer.grappler.shapes.state_rules import constant

Fold = Callable[[Op], Sequence[Any]]  # An array, or what makes one, for each output.

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "AddV2": np.add,
    "FloorDiv": np.floor_divide,
    "FloorMod": np.mod,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Sub": np.subtract,
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {"Max": np.max, "Min": np.min, "Prod": np.prod, "Sum": np.sum}


def _stitch(op: Op) -> list[Any]:
    values = op.values()
    half = len(values) // 2
    rows: dict[int, Any] = {}
    for indices, data in zip(values[:half], values[half:], strict=True):
        rows |= dict(
            zip(indices.ravel().tolist(), data.reshape(indices.size, *data.shape[indices.ndim :]), strict=True)
        )
    return [[rows[row] for row in range(len(rows))]]


def _concat_offsets(op: Op) -> list[Any]:
    axis, shapes = op.scalar(0), op.values()[1:]
    offsets = np.zeros_like(shapes)
    offsets[:, axis] = list(accumulate((shape[axis] for shape in shapes[:-1]), initial=0))
    return list(offsets)


def _slice(op: Op) -> list[Any]:
    cuts = zip(op.vector(1), op.vector(2), strict=True)
    return [op.value(0)[tuple(slice(begin, None if size == -1 else begin + size) for begin, size in cuts)]]


def _list_difference(op: Op) -> list[Any]:
    positions = np.flatnonzero(~np.isin(op.value(0), op.value(1)))
    return [op.value(0)[positions], positions]


FOLDS: dict[str, Fold] = {
    **dict.fromkeys(_ELEMENTWISE, lambda op: [_ELEMENTWISE[op.node.op](*op.values()[:2], out=None)]),
    **dict.fromkeys(_REDUCTIONS, lambda op: [_REDUCTIONS[op.node.op](op.value(0), axis=op.vector(1))]),
    **each("Cast ExpandDims Reshape Squeeze", lambda op: [op.value(0)]),
    **each("Const HostConst", lambda op: [known(constant(op).integers)]),
    **each("Gather GatherV2", lambda op: [op.value(0).take(op.value(1), op.scalar(2) if op.inputs[2:] else 0)]),
    **each("Shape ShapeN", Op.shapes),
    "BroadcastArgs": lambda op: [broadcast(op.vector(0), op.vector(1))],
    "BroadcastGradientArgs": broadcast_axes,
    "BroadcastTo": lambda op: [np.broadcast_to(op.value(0), op.vector(1))],
    "ConcatOffset": _concat_offsets,
    "ConcatV2": lambda op: [np.concatenate(op.values()[:-1], op.scalar(-1))],
    "DynamicStitch": _stitch,
    "Fill": lambda op: [np.full(op.vector(0), op.scalar(1))],
    "InvertPermutation": lambda op: [np.argsort(op.value(0))],
    "ListDiff": _list_difference,
    "OnesLike": lambda op: [np.ones(op.shape(0))],
    "Pack": lambda op: [np.stack(op.values(), op.attr("axis", 0))],
    "Range": lambda op: [list(range(op.scalar(0), op.scalar(1), op.scalar(2)))],
    "Rank": lambda op: [len(op.shape(0))],
    "Size": lambda op: [math.prod(op.shape(0))],
    "Slice": _slice,
    "StridedSlice": lambda op: [op.value(0)[strided_index(op)]],
    "Tile": lambda op: [np.tile(op.value(0), op.vector(1))],
    "Transpose": lambda op: [op.value(0).transpose(op.vector(1))],
    "Unpack": lambda op: list(np.moveaxis(op.value(0), op.attr("axis", 0), 0)),
    "VariableShape": lambda op: [known(op.inputs[0].variable_shape)],
    "ZerosLike": lambda op: [np.zeros(op.shape(0))],
}
