"""Lifetimes of buffers rebuilt from the schedule: each lives from its definition to its last use."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator

from analyzer.model.program import Placed, Placement
from analyzer.parsers.hlo.module import CALLERS, Module, Scheduled
from analyzer.parsers.schemas import Message

Index = tuple[int, ...]
Value = dict[Index, frozenset[int]]  # The buffers that may be at each place in an instruction's result.

_PASS_THROUGH = ("bitcast", "opt-barrier", "add-dependency", "domain", "all-reduce-done")
_REARRANGING = re.compile("dot|convolution|transpose|copy|reverse|reduce|gather|scatter|slice|concatenate|pad|custom")
_IN_FLIGHT: Index = (-1,)  # Where an asynchronous op keeps its operands until it is done.


def is_static(allocation: Message) -> bool:
    return bool(allocation.is_entry_computation_parameter or allocation.is_constant or allocation.maybe_live_out)


def static_kind(allocation: Message) -> str:
    if allocation.is_entry_computation_parameter:
        return "parameter"
    return "constant" if allocation.is_constant else "output"


def place(module: Module, allocations: list[Message]) -> Placement:
    last_use = _last_uses(module)
    length = max(1, len(module.schedule))
    in_place = _would_be_overwritten(module, allocations, last_use)
    placed = []
    for allocation in allocations:
        slots = defaultdict(list)
        for assigned in allocation.assigned:
            buffer = module.buffer(assigned.logical_buffer_id)
            start = module.defined_at(buffer) or 0
            end = max(start, last_use.get(buffer.id, 0) - (buffer.id in in_place)) + 1
            kind = static_kind(allocation) if is_static(allocation) else "temporary"
            row = Placed(module.owner(buffer, kind), buffer.size, allocation.index, assigned.offset, start, end)
            slots[assigned.offset].append(row)
        placed += [row for sharers in slots.values() for row in _counted_once(sharers)]
    return Placement(placed, {item.index: item.size for item in allocations if is_static(item)}, length)


def _would_be_overwritten(module: Module, allocations: list[Message], last_use: dict[int, int]) -> set[int]:
    """Temporaries that their last user would overwrite in place, had one of the two not borrowed an output."""
    home = {item.logical_buffer_id: allocation for allocation in allocations for item in allocation.assigned}
    made_at = {module.defined_at(module.buffer(key)): key for key in home}
    overwritten = {}
    for key, position in last_use.items() if any(map(is_static, allocations)) else ():
        result = made_at.get(position)
        if key not in home or result is None or result == key or not (is_static(home[key]) or is_static(home[result])):
            continue
        user, maker = module.schedule[position].instruction, module.defined_at(module.buffer(key))
        source = module.schedule[maker or 0].instruction
        if (
            source.opcode not in ("parameter", "constant")
            and source.shape == user.shape
            and _is_elementwise(module, user)
        ):
            overwritten[result] = key
    return set(overwritten.values())


def _is_elementwise(module: Module, instruction: Message) -> bool:
    fused = [module.computations[key] for key in instruction.called_computation_ids if key in module.computations]
    inner = [inner.opcode for computation in fused for inner in computation.instructions]
    return instruction.opcode == "fusion" and not any(map(_REARRANGING.search, inner))


def _counted_once(sharers: list[Placed]) -> Iterator[Placed]:
    """Buffers at one address overlap in time only when they are the same memory. The largest stands for it."""
    pending = sorted(sharers, key=lambda row: -row.start)
    live: list[Placed] = []
    pieces: list[tuple[Placed, int, int]] = []
    for start, end in itertools.pairwise(sorted({edge for row in sharers for edge in (row.start, row.end)})):
        while pending and pending[-1].start <= start:
            live.append(pending.pop())
        if live := [row for row in live if row.end > start]:
            largest = max(live, key=lambda row: (row.size, row.start))
            pieces.append((largest, pieces.pop()[1] if pieces and pieces[-1][0] is largest else start, end))
    return (row._replace(start=start, end=end) for row, start, end in pieces)


def _last_uses(module: Module) -> dict[int, int]:
    defined: dict[int | None, Value] = defaultdict(dict)
    for buffer in module.buffers.values():
        defined[module.defined_at(buffer)][tuple(buffer.defined_at.shape_index)] = frozenset([buffer.id])
    values: dict[int, Value] = {}
    last_use: dict[int, int] = {}

    def use(value: Value, position: int) -> None:
        for buffers in value.values():
            last_use.update(dict.fromkeys(buffers, position))

    for position, item in enumerate(module.schedule):
        instruction = item.instruction
        operands = [values.get(key, {}) for key in instruction.operand_ids]
        value = _forwarded(module, item, operands, values)
        if instruction.opcode == "get-tuple-element":  # It reads the table of pointers, and no element.
            operands = [{(): operand[()]} for operand in operands if () in operand]
        elif instruction.opcode in CALLERS:
            operands.append(value)
        for operand in operands:
            use(operand, position)
        values[instruction.id] = value | defined.get(position, {})
    use(values.get(module.entry.root_id, {}), len(module.schedule) - 1)
    return last_use


def _forwarded(module: Module, item: Scheduled, operands: list[Value], values: dict[int, Value]) -> Value:
    """The buffers of other instructions that this one hands on."""
    instruction, opcode = item.instruction, item.instruction.opcode
    if opcode == "parameter":
        return _argument(item, values)
    if opcode == "tuple":
        return {(i, *index): buffers for i, operand in enumerate(operands) for index, buffers in operand.items()}
    if opcode in CALLERS:
        called = instruction.called_computation_ids[: 1 if opcode == "while" else None]
        results = [values.get(module.computations[key].root_id, {}) for key in called if key in module.computations]
        return _union(results + operands[:1] if opcode == "while" else results)
    if not operands:
        return {}
    if opcode in _PASS_THROUGH or opcode == "async-update":
        return {index: buffers for index, buffers in operands[0].items() if index != _IN_FLIGHT or "async" in opcode}
    if opcode == "get-tuple-element":
        return _element(operands[0], instruction.tuple_index)
    if opcode.endswith("-done"):
        return _element(operands[0], 0 if opcode in ("copy-done", "recv-done") else 1)
    if opcode.endswith("-start"):
        return {_IN_FLIGHT: frozenset().union(*(buffers for operand in operands for buffers in operand.values()))}
    return {}


def _argument(item: Scheduled, values: dict[int, Value]) -> Value:
    caller = item.caller
    if caller is None:
        return {}
    number = item.instruction.parameter_number
    if caller.opcode == "conditional":  # The first operand picks the branch.
        number = 1 + list(caller.called_computation_ids).index(item.computation_id)
    return values.get(caller.operand_ids[number], {}) if 0 <= number < len(caller.operand_ids) else {}


def _element(value: Value, number: int) -> Value:
    return {index[1:]: buffers for index, buffers in value.items() if index[:1] == (number,)}


def _union(values: list[Value]) -> Value:
    merged: Value = {}
    for index, buffers in (entry for value in values for entry in value.items()):
        merged[index] = merged.get(index, frozenset()) | buffers
    return merged
