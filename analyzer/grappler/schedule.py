"""A simulated run: each device takes one op at a time, in the order in which they became ready."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from analyzer.grappler.lifetimes import Execution, TensorId, data_inputs, held_inputs
from analyzer.grappler.ordering import producer_name
from analyzer.model.graph import Node

# The clock only orders events. It is no forecast of run time.
_LAUNCH_NS = 1000
_BYTES_PER_NS = 10
# These hand on a buffer that exists, or read only its shape.
_INSTANT_OPS = frozenset(
    """Bitcast Const Enter Exit HostConst Identity IdentityN Merge NextIteration NoOp Placeholder PreventGradient Rank
    ReadVariableOp RefIdentity Reshape Shape ShapeN Size StopGradient Switch VarHandleOp Variable VariableV2 _Arg
    _Recv""".split()  # noqa: SIM905
)


class _Task(NamedTuple):
    device: str
    duration_ns: int
    waits_for: set[str]
    reads: list[TensorId]
    output_bytes: dict[int, int]


def simulate(
    nodes: Sequence[Node], placement: Mapping[str, str], output_bytes: Mapping[str, dict[int, int]]
) -> tuple[list[Execution], dict[str, TensorId]]:
    """Run acyclic nodes. Also returns, for each op added to receive a copy on another device, what it copies."""
    tasks: dict[str, _Task] = {}
    copies: dict[str, TensorId] = {}
    for node in nodes:
        device, inputs = placement[node.name], data_inputs(node.inputs)
        waits_for = {name for name in map(producer_name, node.inputs) if name in output_bytes}
        moved_bytes = sum(output_bytes[node.name].values())
        for position, (producer, slot) in enumerate(inputs):
            size = output_bytes.get(producer, {}).get(slot)
            moved_bytes += size or 0
            if size is not None and placement[producer] != device:
                receiver = f"Recv_{producer}_{slot}_on_{device}"
                while receiver in output_bytes:
                    receiver += "_"
                tasks[receiver] = _Task(device, 0, {producer}, [(producer, slot)], {0: size})
                copies[receiver] = (producer, slot)
                waits_for.add(receiver)
                inputs[position] = (receiver, 0)
        duration_ns = 0 if node.op in _INSTANT_OPS else _LAUNCH_NS + moved_bytes // _BYTES_PER_NS
        reads = held_inputs(inputs, node, device)
        tasks[node.name] = _Task(device, duration_ns, waits_for, reads, output_bytes[node.name])
    return _run(tasks), copies


def _run(tasks: Mapping[str, _Task]) -> list[Execution]:
    dependents = defaultdict(list)
    for name, task in tasks.items():
        for producer in task.waits_for:
            dependents[producer].append(name)
    waiting = {name: len(task.waits_for) for name, task in tasks.items()}
    # A moment is a time and a count of ops run, so that instant ops keep their order. Names break ties.
    ready_at = dict.fromkeys(tasks, (0, 0))
    ready = sorted((ready_at[name], name) for name in tasks if not waiting[name])
    free_at_ns: dict[str, int] = defaultdict(int)
    executions: list[Execution] = []
    while ready:
        (ready_ns, _), name = heapq.heappop(ready)
        task = tasks[name]
        start_ns = max(ready_ns, free_at_ns[task.device])
        end_ns = free_at_ns[task.device] = start_ns + task.duration_ns
        executions.append(Execution(name, task.device, start_ns, end_ns, task.reads, task.output_bytes))
        for dependent in dependents[name]:
            ready_at[dependent] = max(ready_at[dependent], (end_ns, len(executions)))
            waiting[dependent] -= 1
            if not waiting[dependent]:
                heapq.heappush(ready, (ready_at[dependent], dependent))
    return executions
