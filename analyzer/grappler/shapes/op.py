"""What a rule sees of an op. A rule that asks for something unknown is stopped by a ValueError."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from analyzer.model.graph import Node, Shape
from analyzer.model.intervals import Ints

T = TypeVar("T")
_MAX_OUTPUTS = 1 << 14


class TensorInfo(NamedTuple):
    dtype: str | None = None
    shape: Shape | None = None  # Every dimension is known, or this is None.
    value: Ints | None = None  # Of a small integer tensor.
    variable_shape: Shape | None = None  # Of the variable behind a resource handle.


class Op(NamedTuple):
    node: Node
    inputs: Sequence[TensorInfo]
    declared: Sequence[Shape | None]  # The output shapes that the graph states, in which -1 is an unknown size.

    def shape(self, index: int) -> Shape:
        return known(self.inputs[index].shape)

    def shapes(self) -> list[Shape]:
        return [known(tensor.shape) for tensor in self.inputs]

    def value(self, index: int) -> Ints:
        return known(self.inputs[index].value)

    def values(self) -> list[Ints]:
        return [known(tensor.value) for tensor in self.inputs]

    def vector(self, index: int) -> tuple[int, ...]:
        return tuple(self.value(index).ravel().tolist())

    def scalar(self, index: int) -> int:
        return int(self.value(index).item())

    def attr(self, name: str, default: T) -> T:
        """An attribute, which must be of the default's type. Saved graphs often omit those left at their default."""
        value = self.node.attrs.get(name, default)
        if not isinstance(value, type(default)):
            raise ValueError(f"{name} has the wrong type")
        return value

    def integers(self, name: str) -> list[int]:
        return [int(item) for item in self.attr(name, list[int]())]

    def output_count(self, name: str) -> int:
        if not 0 < (count := self.attr(name, 0)) <= _MAX_OUTPUTS:
            raise ValueError(f"{name} is out of range")
        return count


ShapeRule = Callable[[Op], Sequence[Shape | None]]


def known(value: T | None) -> T:
    if value is None:
        raise ValueError("not known")
    return value


def each(ops: str, rule: T) -> dict[str, T]:
    """Table rows that give one rule to several ops."""
    return dict.fromkeys(ops.split(), rule)


def like_inputs(*indices: int) -> ShapeRule:
    return lambda op: [op.inputs[index].shape for index in indices]


def shape_given_by(index: int) -> ShapeRule:
    return lambda op: [op.vector(index)]


def axis_of(axis: int, rank: int) -> int:
    return range(rank)[axis]


def replaced(shape: Shape, axis: int, *sizes: int) -> Shape:
    """The shape with one dimension replaced by any number of others."""
    axis = axis_of(axis, len(shape))
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def inserted(shape: Shape, axis: int, size: int) -> Shape:
    axis = axis_of(axis, len(shape) + 1)
    return (*shape[:axis], size, *shape[axis:])


def broadcast(*shapes: Shape) -> Shape:
    sizes = []
    for axis in range(-max(map(len, shapes)), 0):
        [size] = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1} or {1}
        sizes.append(size)
    return tuple(sizes)


def strided_index(op: Op) -> tuple[int | slice | None, ...]:
    """A StridedSlice's inputs and masks as a NumPy index, with a slice for each dimension of an ellipsis."""
    masks = ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
    index: list[int | slice | None] = []
    ellipsis_at = None
    for bit, (begin, end, stride) in enumerate(zip(op.vector(1), op.vector(2), op.vector(3), strict=True)):
        ellipsis, new_axis, shrink, from_first, to_last = (op.attr(f"{mask}_mask", 0) >> bit & 1 for mask in masks)
        if ellipsis:
            ellipsis_at = len(index)
        elif new_axis or shrink:
            index.append(None if new_axis else begin)
        else:
            index.append(slice(None if from_first else begin, None if to_last else end, stride))
    at = len(index) if ellipsis_at is None else ellipsis_at
    untouched = len(op.shape(0)) - sum(item is not None for item in index)
    return (*index[:at], *[slice(None)] * untouched, *index[at:])
