"""From a recorded step to the executions that the rule reads."""

from collections.abc import Iterable

from analyzer.grappler.lifetimes import Execution, data_inputs, held_inputs
from analyzer.model.errors import UsageError
from analyzer.model.graph import Graph
from analyzer.model.step_record import NodeRun, StepRecord

_LINK_BETWEEN_DEVICES = "Channel_from_"  # A virtual cluster lists each link as if it were a device.
_TRANSFERS = frozenset({"_Send", "_Recv", "_HostSend", "_HostRecv"})


def recorded_executions(step: StepRecord, graphs: Iterable[Graph]) -> tuple[list[Execution], list[str]]:
    """The executions, and the names of the ops whose inputs neither the step nor a graph tells.

    Labels come first: they describe the graph that ran, which TensorFlow rewrote from the one that was built.
    """
    nodes = {node.name: node for graph in graphs for node in graph.nodes}
    executions, without_inputs, has_edges = [], [], False
    for run in step.nodes:
        if run.device.startswith(_LINK_BETWEEN_DEVICES):
            continue
        node = nodes.get(run.name)
        inputs = node.inputs if run.inputs is None and node else run.inputs
        has_edges |= inputs is not None
        if inputs is None and run.op not in _TRANSFERS and run.name != "_SOURCE":
            without_inputs.append(run.name)
        reads = held_inputs(data_inputs(inputs or ()), node, run.device)
        # Whole microseconds, as in Grappler. Finer times would give other figures than TensorFlow's.
        start_ns, end_ns = run.start_us * 1000, max(run.start_us, run.op_end_us) * 1000
        executions.append(Execution(run.name, run.device, start_ns, end_ns, reads, _output_bytes(run)))
    if without_inputs and not has_edges:
        raise UsageError("these StepStats do not list each op's inputs; pass the graph that ran to GraphMemory()")
    return executions, list(dict.fromkeys(without_inputs))


def _output_bytes(run: NodeRun) -> dict[int, int]:
    by_slot = {output.slot: output.allocated_bytes for output in run.outputs}
    if len(by_slot) == len(run.outputs):
        return by_slot
    return {position: output.allocated_bytes for position, output in enumerate(run.outputs)}  # Slots were left unset.
