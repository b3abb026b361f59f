"""Grappler's rule: a tensor lives from its producer's start until just after its last consumer's end."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from analyzer.model.errors import DamageError
from analyzer.model.graph import Node
from analyzer.model.intervals import Intervals, Ints, Owner
from analyzer.model.step_record import split_tensor_name

TensorId = tuple[str, int]  # A node's name and an output slot.


class Execution(NamedTuple):
    """One run of an op, recorded or simulated."""

    node: str
    device: str
    start_ns: int
    end_ns: int
    reads: Sequence[TensorId]
    output_bytes: dict[int, int]  # By slot.


@dataclass(frozen=True, slots=True)
class LiveTensor:
    """An output of a node, with its bytes and its lifetime in nanoseconds."""

    node: str
    output_id: int
    memory_used: int
    allocation_time: int
    deallocation_time: int


@dataclass(frozen=True)
class MemoryUsage:
    """A device's peak in bytes (-1 if unknown), and the tensors that add up to it, largest first."""

    used_memory: int
    live_tensors: list[LiveTensor]


def data_inputs(inputs: Sequence[str]) -> list[TensorId]:
    return [split_tensor_name(name) for name in inputs if not name.startswith("^")]


def held_inputs(inputs: Sequence[TensorId], node: Node | None, device: str) -> list[TensorId]:
    """The inputs that stay on the device until this op ends: on a GPU, not those swapped to the host."""
    swapped = node.attrs.get("_swap_to_host") if node and "GPU:" in device.upper() else None
    swapped = swapped if isinstance(swapped, list) else [swapped]
    return [tensor for position, tensor in enumerate(inputs) if position not in swapped]


def tensors_by_device(executions: Sequence[Execution]) -> dict[str, list[LiveTensor]]:
    executions = sorted(executions, key=lambda execution: execution.start_ns)
    producers: dict[TensorId, list[Execution]] = defaultdict(list)
    for execution in executions:
        for slot in execution.output_bytes:
            producers[execution.node, slot].append(execution)
    last_use_ns = {tensor: [run.end_ns for run in runs] for tensor, runs in producers.items()}

    run_counts, runs_seen = Counter(execution.node for execution in executions), Counter[str]()
    for consumer in executions:
        for tensor in producers.keys() & consumer.reads:
            runs = producers[tensor]
            # In a loop, a consumer reads the newest value, unless the producer has run iterations ahead of it.
            instance = max(0, bisect_right(runs, consumer.start_ns, key=lambda run: run.start_ns) - 1)
            if len(runs) == run_counts[consumer.node]:
                instance = min(instance, runs_seen[consumer.node])
            last_use_ns[tensor][instance] = max(last_use_ns[tensor][instance], consumer.end_ns)
        runs_seen[consumer.node] += 1

    tensors = defaultdict(list)
    for (node, slot), runs in producers.items():
        for run, end_ns in zip(runs, last_use_ns[node, slot], strict=True):
            tensors[run.device].append(LiveTensor(node, slot, run.output_bytes[slot], run.start_ns, end_ns + 1))
    return dict(tensors)


def as_intervals(tensors: Sequence[LiveTensor], owners: Sequence[Owner]) -> tuple[Intervals, Ints]:
    sizes = [tensor.memory_used for tensor in tensors]
    starts = [tensor.allocation_time for tensor in tensors]
    ends = [tensor.deallocation_time for tensor in tensors]
    try:
        return Intervals.from_times(owners, sizes, starts, ends)
    except OverflowError as error:
        raise DamageError("an op has an impossible time") from error


def peak_usage(tensors: Sequence[LiveTensor]) -> MemoryUsage:
    """The earliest highest level, read after all that happens at one time."""
    intervals, _ = as_intervals(tensors, [Owner(tensor.node, "output") for tensor in tensors])
    level = intervals.levels()
    tick = int(level.argmax())
    return MemoryUsage(int(level[tick]), [tensors[row] for row in intervals.live_rows(tick)])
