"""Output shapes of ops that make, cut, join and rearrange arrays."""

import math
from collections.abc import Sequence

from analyzer.grappler.shapes.op import (
    Op,
    ShapeRule,
    axis_of,
    each,
    inserted,
    known,
    like_inputs,
    replaced,
    shape_given_by,
    strided_index,
)
from analyzer.model.graph import Shape

_LIKE_FIRST_INPUT = """CheckNumerics CheckNumericsV2 InvertPermutation MatrixBandPart OnesLike RandomShuffle
    ReverseSequence ReverseV2 Roll TensorScatterAdd TensorScatterSub TensorScatterUpdate ZerosLike"""
_SHAPED_BY_FIRST_INPUT = """Empty Fill RandomStandardNormal RandomUniform RandomUniformInt StatelessRandomNormal
    StatelessRandomNormalV2 StatelessRandomUniform StatelessRandomUniformFullIntV2 StatelessRandomUniformInt
    StatelessRandomUniformIntV2 StatelessRandomUniformV2 StatelessTruncatedNormal StatelessTruncatedNormalV2
    StridedSliceGrad TruncatedNormal"""


def _reshape(op: Op) -> list[Shape]:
    target = known(op.declared[0]) if op.inputs[1].value is None else op.vector(1)
    if -1 in target:
        target = replaced(target, target.index(-1), math.prod(op.shape(0)) // -math.prod(target))
    if op.inputs[0].shape is not None and math.prod(target) != math.prod(op.shape(0)):
        raise ValueError("the element counts differ")
    return [target]


def _squeeze(op: Op) -> list[Shape]:
    shape = op.shape(0)
    axes = {axis_of(axis, len(shape)) for axis in op.integers("squeeze_dims")} or range(len(shape))
    return [tuple(size for axis, size in enumerate(shape) if size != 1 or axis not in axes)]


def _joined(shapes: Sequence[Shape], axis: int) -> list[Shape]:
    return [replaced(shapes[0], axis, sum(shape[axis] for shape in shapes))]


def _split(op: Op) -> list[Shape]:
    axis, shape, count = op.scalar(0), op.shape(1), op.output_count("num_split")
    return [replaced(shape, axis, shape[axis] // count)] * count


def _split_by_sizes(op: Op) -> list[Shape]:
    shape, sizes, axis = op.shape(0), op.vector(1), op.scalar(2)
    rest = shape[axis] - sum(size for size in sizes if size != -1)
    return [replaced(shape, axis, rest if size == -1 else size) for size in sizes]


def _slice(op: Op) -> list[Shape]:
    sizes = op.vector(2)
    if -1 not in sizes:
        return [sizes]
    cuts = zip(op.shape(0), op.vector(1), sizes, strict=True)
    return [tuple(whole - begin if size == -1 else size for whole, begin, size in cuts)]


def _strided_slice(op: Op) -> list[Shape]:
    remaining, sizes = list(op.shape(0)), []
    for item in strided_index(op):
        if item is None:
            sizes.append(1)
        elif isinstance(item, slice):
            sizes.append(len(range(remaining.pop(0))[item]))
        else:
            remaining.pop(0)
    return [tuple(sizes)]


def _pad(op: Op) -> list[Shape]:
    sign = -1 if op.node.op == "MirrorPadGrad" else 1
    return [tuple(size + sign * sum(pads) for size, pads in zip(op.shape(0), op.value(1).tolist(), strict=True))]


def gathered(op: Op, source: Shape, axis: int | None = None) -> list[Shape]:
    batch_dims = op.attr("batch_dims", 0)
    return [replaced(source, batch_dims if axis is None else axis, *op.shape(1)[batch_dims:])]


def _stitch(op: Op) -> list[Shape]:
    count = len(op.inputs) // 2
    rows = 1 + max(max(op.vector(index), default=-1) for index in range(count))
    return [(rows, *op.shape(count)[len(op.shape(0)) :])]


ARRAY_RULES: dict[str, ShapeRule] = {
    **each(_LIKE_FIRST_INPUT, like_inputs(0)),
    **each(_SHAPED_BY_FIRST_INPUT, shape_given_by(0)),
    **each("ConjugateTranspose Transpose", lambda op: [tuple(op.shape(0)[axis] for axis in op.vector(1))]),
    **each("DynamicStitch ParallelDynamicStitch", _stitch),
    **each("MirrorPad MirrorPadGrad Pad PadV2", _pad),
    **each("Rank Size", lambda op: [()]),
    **each("Shape ShapeN", lambda op: [(len(shape),) for shape in op.shapes()]),
    "BroadcastTo": shape_given_by(1),
    "Concat": lambda op: _joined(op.shapes()[1:], op.scalar(0)),
    "ConcatOffset": lambda op: op.shapes()[1:],
    "ConcatV2": lambda op: _joined(op.shapes()[:-1], op.scalar(-1)),
    "ExpandDims": lambda op: [inserted(op.shape(0), op.scalar(1), 1)],
    "Gather": lambda op: gathered(op, op.shape(0)),
    "GatherNd": lambda op: [op.shape(1)[:-1] + op.shape(0)[op.shape(1)[-1] :]],
    "GatherV2": lambda op: gathered(op, op.shape(0), op.scalar(2)),
    "ListDiff": lambda op: [(sum(item not in op.vector(1) for item in op.vector(0)),)] * 2,
    "OneHot": lambda op: [inserted(op.shape(0), op.attr("axis", -1), op.scalar(1))],
    "Pack": lambda op: [inserted(op.shape(0), op.attr("axis", 0), len(op.inputs))],
    "Reshape": _reshape,
    "ScatterNd": shape_given_by(2),
    "Slice": _slice,
    "SparseToDense": shape_given_by(1),
    "Split": _split,
    "SplitV": _split_by_sizes,
    "Squeeze": _squeeze,
    "StatelessRandomGetKeyCounter": lambda op: [(1,), (2,)],
    "StridedSlice": _strided_slice,
    "Tile": lambda op: [tuple(size * times for size, times in zip(op.shape(0), op.vector(1), strict=True))],
    "Unpack": lambda op: [replaced(op.shape(0), op.attr("axis", 0))] * op.output_count("num"),
}
