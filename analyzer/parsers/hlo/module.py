"""An HLO module, indexed: its instructions in the order they run, and what each buffer is."""

from functools import cached_property
from typing import NamedTuple

from analyzer.model.dtypes import dense_bytes, xla_dtype
from analyzer.model.errors import DamageError, LimitError
from analyzer.model.intervals import Owner
from analyzer.model.limits import MAX_NESTING, MAX_SCHEDULE_LENGTH
from analyzer.model.program import Array
from analyzer.parsers.schemas import Message
from analyzer.parsers.sources import is_library, source_line

CALLERS = ("while", "call", "conditional")
_MAX_RANK = 64
_UNNAMED_PARAMETERS = ("", "XLA_Args")


class Scheduled(NamedTuple):
    instruction: Message
    caller: Message | None  # The while, call or conditional whose computation it is in.
    computation_id: int


class Module:
    def __init__(self, proto: Message) -> None:
        self.proto = proto.hlo_module
        self.assignment = proto.buffer_assignment
        self.computations = {computation.id: computation for computation in self.proto.computations}
        if self.proto.entry_computation_id not in self.computations:
            raise DamageError(f"the XLA module {self.proto.name!r} has no entry computation")
        self.entry = self.computations[self.proto.entry_computation_id]
        self.buffers = {buffer.id: buffer for buffer in self.assignment.logical_buffers}
        self.schedule: list[Scheduled] = []
        self._flatten(self.entry.id, None, set(), 0)
        self.position = {item.instruction.id: position for position, item in enumerate(self.schedule)}
        self._sources: dict[int, str | None] = {}

    def _flatten(self, computation_id: int, caller: Message | None, seen: set[int], depth: int) -> None:
        """Put each called sequence before its caller. A computation with two callers is placed at the first."""
        if computation_id in seen or computation_id not in self.computations:
            return
        if depth > MAX_NESTING or len(self.schedule) > MAX_SCHEDULE_LENGTH:
            raise LimitError(
                f"an XLA module is over the limit of {MAX_NESTING} nested calls or {MAX_SCHEDULE_LENGTH:,} instructions"
            )
        seen.add(computation_id)
        own = {instruction.id: instruction for instruction in self.computations[computation_id].instructions}
        sequences = self.proto.schedule.sequences
        for key in sequences[computation_id].instruction_ids if computation_id in sequences else own:
            if (instruction := own.get(key)) is None:
                raise DamageError(f"the schedule of {self.proto.name!r} names an instruction that does not exist")
            if instruction.opcode in CALLERS:
                called = list(instruction.called_computation_ids)
                for inner in called[::-1] if instruction.opcode == "while" else called:  # Stored as body, condition.
                    self._flatten(inner, instruction, seen, depth + 1)
            self.schedule.append(Scheduled(instruction, caller, computation_id))

    def instruction(self, instruction_id: int) -> Message | None:
        position = self.position.get(instruction_id)
        return None if position is None else self.schedule[position].instruction

    @cached_property
    def _position_by_name(self) -> dict[str, int]:
        return {item.instruction.name: position for position, item in enumerate(self.schedule)}

    def buffer(self, buffer_id: int) -> Message:
        if buffer_id not in self.buffers:
            raise DamageError(f"the XLA module {self.proto.name!r} refers to a buffer that does not exist")
        return self.buffers[buffer_id]

    def defined_at(self, buffer: Message) -> int | None:
        """The schedule position of the instruction that makes a buffer. Old modules name it; new ones number it."""
        place = buffer.defined_at
        if place.instruction_name:
            return self._position_by_name.get(place.instruction_name)
        return self.position.get(place.instruction_id)

    def owner(self, buffer: Message, kind: str) -> Owner:
        position = self.defined_at(buffer)
        if position is None:
            return Owner(buffer.defined_at.instruction_name or f"buffer {buffer.id}", kind)
        instruction, caller, _ = self.schedule[position]
        index = list(buffer.defined_at.shape_index)
        shape = instruction.shape
        for step in index:
            if not 0 <= step < len(shape.tuple_shapes):
                raise DamageError(f"a buffer of {instruction.name!r} is not part of its shape")
            shape = shape.tuple_shapes[step]
        dtype, dims = array_of(shape)
        dense = dense_bytes(dtype, dims)
        padding = None if dense is None else max(0, buffer.size - dense)
        suffix = f"{{{','.join(map(str, index))}}}" if index else ""
        if caller is None and instruction.opcode == "parameter":
            return Owner(parameter_name(instruction) + suffix, kind, "parameter", dims, dtype, None, padding)
        metadata = self._metadata(instruction)
        op = metadata.op_name or instruction.opcode
        return Owner(instruction.name + suffix, kind, op, dims, dtype, self._source(metadata), padding)

    def _metadata(self, instruction: Message) -> Message:
        """An instruction that the compiler added has none, so it takes that of what it fused or copied."""
        own = instruction.metadata
        if own.stack_frame_id or own.source_file:
            return own
        if instruction.opcode == "fusion":
            called = [self.computations[key] for key in instruction.called_computation_ids if key in self.computations]
            related = [inner for computation in called for inner in reversed(computation.instructions)]
        else:
            copied = instruction.operand_ids[: instruction.opcode != "tuple"]
            related = [operand for key in copied if (operand := self.instruction(key))]
        return next((i.metadata for i in related if i.metadata.stack_frame_id or i.metadata.source_file), own)

    def _source(self, metadata: Message) -> str | None:
        frame = metadata.stack_frame_id
        if not frame:
            return source_line(metadata.source_file, metadata.source_line) if metadata.source_file else None
        if frame not in self._sources:
            # TensorFlow keeps one frame for each op, and it is the same line of its own every time.
            stack = [entry for entry in self.stack(frame) if "tensorflow/python/framework" not in entry[0]]
            chosen = next((entry for entry in stack if not is_library(entry[0])), stack[0] if stack else None)
            self._sources[frame] = chosen and source_line(chosen[0], chosen[2])
        return self._sources[frame]

    def stack(self, frame_id: int) -> list[tuple[str, str, int]]:
        """(file, function, line) from the innermost frame outwards."""
        index = self.proto.stack_frame_index
        stack: list[tuple[str, str, int]] = []
        seen = set()
        while frame_id not in seen and (frame := _numbered(index.stack_frames, frame_id)) is not None:
            seen.add(frame_id)
            if (place := _numbered(index.file_locations, frame.file_location_id)) is not None:
                file = _numbered(index.file_names, place.file_name_id) or ""
                stack.append((file, _numbered(index.function_names, place.function_name_id) or "", place.line))
            frame_id = frame.parent_frame_id
        return stack


def _numbered(items: Message, number: int) -> Message | None:
    return items[number - 1] if 0 < number <= len(items) else None


def array_of(shape: Message) -> Array:
    dims = tuple(shape.dimensions)
    if len(dims) > _MAX_RANK or (dims and min(dims) < 0):
        raise DamageError("an XLA shape has a negative dimension or an impossible rank")
    return xla_dtype(shape.element_type), dims


def leaves(shape: Message) -> list[Array]:
    """The arrays in a shape. Protobuf has already bounded how deep tuples nest."""
    if xla_dtype(shape.element_type) != "tuple":
        return [array_of(shape)]
    return [leaf for element in shape.tuple_shapes for leaf in leaves(element)]


def parameter_name(instruction: Message) -> str:
    """JAX puts the argument's pytree path in the op name. The instruction's own name is mangled."""
    name: str = instruction.metadata.op_name
    return f"arg{instruction.parameter_number}" if name in _UNNAMED_PARAMETERS else name.replace("\\'", "'")
