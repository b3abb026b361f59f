"""Output shapes of arithmetic, reductions and products."""

import math
import string

from analyzer.grappler.shapes.op import Op, ShapeRule, axis_of, broadcast, each, like_inputs, replaced
from analyzer.model.graph import Shape

COMPARISONS = "ApproximateEqual Equal Greater GreaterEqual Less LessEqual LogicalAnd LogicalOr NotEqual"
_BINARY = """Add AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor Complex Div DivNoNan FloorDiv FloorMod LeftShift Maximum
    Minimum Mod Mul MulNoNan Pow RealDiv RightShift SelectV2 SquaredDifference Sub TruncateDiv TruncateMod Xdivy
    Xlog1py Xlogy"""
_LIKE_FIRST_INPUT = """Abs AccumulateNV2 Acos Acosh AddN Angle Asin Asinh Atan Atanh Cast Ceil Cholesky ClipByValue
    ComplexAbs Conj Cos Cosh Cumprod Cumsum Digamma Erf Erfc Erfinv Exp Expm1 Floor Imag Inv Invert IsFinite IsInf
    IsNan Lgamma Log Log1p LogicalNot MatrixInverse Neg Real Reciprocal ReciprocalGrad Rint Round Rsqrt RsqrtGrad
    Sigmoid SigmoidGrad Sign Sin Sinh Sqrt SqrtGrad Square Tan Tanh TanhGrad"""


def _reduction(op: Op) -> list[Shape]:
    shape = op.shape(0)
    axes = {axis_of(axis, len(shape)) for axis in op.vector(1)}
    if op.attr("keep_dims", False):
        return [tuple(1 if axis in axes else size for axis, size in enumerate(shape))]
    return [tuple(size for axis, size in enumerate(shape) if axis not in axes)]


def _matrix_product(op: Op) -> list[Shape]:
    left, right = op.shape(0), op.shape(1)
    rows, inner = left[:-3:-1] if op.attr("transpose_a", False) or op.attr("adj_x", False) else left[-2:]
    depth, columns = right[:-3:-1] if op.attr("transpose_b", False) or op.attr("adj_y", False) else right[-2:]
    if inner != depth:
        raise ValueError("the matrices do not fit")
    return [(*broadcast(left[:-2], right[:-2]), rows, columns)]


def _einsum(op: Op) -> list[Shape]:
    operands, result = op.attr("equation", "").replace("...", ".").split("->")
    sizes: dict[str, Shape] = {}
    for labels, shape in zip(operands.split(","), op.shapes(), strict=True):
        position = 0
        for label in labels:
            width = 1 if label in string.ascii_letters else len(shape) - len(labels) + 1
            sizes[label] = broadcast(sizes.get(label, ()), shape[position : position + width])
            position += width
        if position != len(shape):
            raise ValueError("the equation does not fit")
    return [tuple(size for label in result for size in sizes[label])]


def _range(op: Op) -> list[Shape]:
    return [(len(range(op.scalar(0), op.scalar(1), op.scalar(2))),)]


def _top_k(op: Op) -> list[Shape]:
    return [replaced(op.shape(0), -1, op.scalar(1))] * 2


def broadcast_axes(op: Op) -> list[list[int]]:
    """For each operand of a broadcast, the axes over which its gradient is summed."""
    shapes = op.vector(0), op.vector(1)
    if shapes[0] == shapes[1]:
        return [[], []]
    rank = max(map(len, shapes))
    return [[axis for axis, size in enumerate((1,) * (rank - len(shape)) + shape) if size == 1] for shape in shapes]


MATH_RULES: dict[str, ShapeRule] = {
    **each(_LIKE_FIRST_INPUT, like_inputs(0)),
    **each(f"{_BINARY} {COMPARISONS}", lambda op: [broadcast(*op.shapes())]),
    **each("All Any EuclideanNorm Max Mean Min Prod Sum", _reduction),
    **each("ArgMax ArgMin", lambda op: [replaced(op.shape(0), op.scalar(1))]),
    **each("BatchMatMul BatchMatMulV2 BatchMatMulV3 MatMul", _matrix_product),
    **each(
        "UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum",
        lambda op: [(op.scalar(2), *op.shape(0)[len(op.shape(1)) :])],
    ),
    "BroadcastArgs": lambda op: [(max(math.prod(op.shape(0)), math.prod(op.shape(1))),)],
    "BroadcastGradientArgs": lambda op: [(len(axes),) for axes in broadcast_axes(op)],
    "Einsum": _einsum,
    "LinSpace": lambda op: [(op.scalar(2),)],
    "Range": _range,
    "Select": like_inputs(1),
    "TopKV2": _top_k,
}
