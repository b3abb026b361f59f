"""The buffers of one traced step: from allocation records where there are any, and otherwise from dataflow."""

import bisect
import itertools
import re
from collections import defaultdict, deque
from dataclasses import dataclass

from analyzer.model.intervals import Owner
from analyzer.model.step_record import AllocatorUse, NodeRun, Output, StepRecord, split_tensor_name

FEEDS = ("_Arg", "_DeviceArg", "Placeholder")
_HELD_KINDS = {
    "Const": "constant", "HostConst": "constant", "ReadVariableOp": "variable", "VariableV2": "variable",
    "Variable": "variable", "VarHandleOp": "variable",
}  # fmt: skip
_ALIASING = re.compile(
    r"(Ref)?(Identity|Switch|Merge|Enter|Exit|NextIteration)N?|Reshape|Squeeze|ExpandDims|StopGradient|Assign"
)
_UPDATES_VARIABLE = re.compile(r"Assign\w*VariableOp|Resource(Sparse)?Apply\w+|ResourceScatter\w+")
_FETCHES = ("_Retval", "_DeviceRetval")
_RECEIVED = re.compile(r"(.+)/_\d+")  # Partitioning names a receiving node after the one that sends.
NEVER = 1 << 62


@dataclass(slots=True, eq=False)
class Buffer:
    allocator: str
    owner: Owner
    size: int
    start_ns: int
    end_ns: int  # NEVER if it outlives the step.
    recorded: bool  # Its lifetime is the allocator's word, not ours.
    earlier: bool = False  # It was there before the step.


def step_buffers(record: StepRecord) -> list[Buffer]:
    return _Step(record).buffers


class _Step:
    def __init__(self, record: StepRecord) -> None:
        self.buffers: list[Buffer] = []
        self._transfers = record.transfers
        self._nodes = sorted(record.nodes, key=lambda node: node.start_ns)
        self._ends = sorted((node.end_ns, node.counter_read_ns) for node in self._nodes)
        self._recorded = {use.allocator for node in self._nodes for use in node.uses if use.records}
        self._tracked = any(node.uses for node in self._nodes)
        self._runs: dict[str, int] = defaultdict(int)
        for node in self._nodes:
            self._runs[node.name] += 1
        self._results: dict[str, list[dict[int, Buffer]]] = defaultdict(list)
        self._at_address: dict[tuple[str, int], Buffer] = {}
        self._variables: dict[str, Buffer] = {}  # What each variable was last seen to hold.
        self._replaced: list[tuple[Buffer, int, Buffer | None]] = []
        self._owners: dict[Owner, Owner] = {}  # Loops repeat them.
        for node in self._nodes:
            self._run(node)
        # No record frees a variable's old buffer. It has the new one's size, so the new one ends in its place.
        for new, updated_ns, old in self._replaced:
            new.end_ns = max(updated_ns, old.end_ns if old and old.end_ns != NEVER else 0)

    def _run(self, node: NodeRun) -> None:
        inputs = self._inputs(node)
        for buffer in inputs:
            if not buffer.recorded:
                buffer.end_ns = max(buffer.end_ns, NEVER if node.op in _FETCHES else node.end_ns)
        made = [buffer for use in node.uses if use.records for buffer in self._replay(node, use)]
        unclaimed = sorted(made, key=lambda buffer: -buffer.end_ns)  # Of two of a size, the scratch is freed first.
        results = {}
        for output in node.outputs:
            if result := self._output(node, output, inputs, unclaimed):
                results[output.slot] = self._at_address[output.allocator, output.address] = result
        self._results[node.name].append(results)
        for use in node.uses:
            # A variable's new buffer takes the place of its old one, so it adds nothing once the op has ended.
            passing = use.peak_bytes - (0 if _UPDATES_VARIABLE.fullmatch(node.op) else use.live_bytes)
            if use.allocator not in self._recorded and passing > 0:
                scratch = self._add(node, use.allocator, "scratch", passing)
                scratch.end_ns = node.counter_read_ns
        variable = node.inputs[0] if node.inputs else ""
        if node.op == "ReadVariableOp" and results:
            self._variables[variable] = results.get(0) or next(iter(results.values()))
        elif "Variable" in node.op or "Resource" in node.op:
            self._update(node, variable, made, inputs)

    def _update(self, node: NodeRun, variable: str, made: list[Buffer], inputs: list[Buffer]) -> None:
        if not _UPDATES_VARIABLE.fullmatch(node.op):
            return
        adopted = [b for b in inputs[-1:] if node.op == "AssignVariableOp" and not made and variable in self._variables]
        for buffer in made + adopted:
            if buffer.recorded and buffer.end_ns == NEVER:
                old = self._variables.get(variable)
                self._replaced.append((buffer, node.counter_read_ns, old if old and old.earlier else None))
                if buffer in made:
                    buffer.owner = buffer.owner._replace(kind="variable copy")

    def _inputs(self, node: NodeRun) -> list[Buffer]:
        found = []
        for name in node.inputs or ():
            source, slot = split_tensor_name(name)
            if source not in self._results and (sent := self._sent(source)):
                source, slot = split_tensor_name(sent)
            if results := self._results.get(source):
                # Iterations can overlap, so the k-th run reads the k-th result when both run as often.
                turn = len(self._results.get(node.name, ())) if self._runs[source] == self._runs[node.name] else -1
                if buffer := results[min(turn, len(results) - 1)].get(slot):
                    found.append(buffer)
        return found

    def _sent(self, receiver: str) -> str | None:
        named = _RECEIVED.fullmatch(receiver)
        return self._transfers.get(receiver) or (named[1] if named else None)

    def _replay(self, node: NodeRun, use: AllocatorUse) -> list[Buffer]:
        """Records have no address, so a release goes to the node's oldest buffer of that size."""
        made: list[Buffer] = []
        waiting: dict[int, deque[Buffer]] = defaultdict(deque)
        time_ns = node.start_ns - 1
        totals = list(itertools.accumulate(size for _, size in use.records))
        last_allocation = max((row for row, (_, size) in enumerate(use.records) if size > 0), default=0)
        for row, (micros, size) in enumerate(use.records):
            # Whatever is not live when the op ends was released inside it.
            inside = row <= last_allocation or (use.peak_bytes > 0 and totals[row] >= use.live_bytes)
            latest_ns = node.counter_read_ns - (len(totals) - row)
            time_ns = max(time_ns + 1, min(micros * 1000, latest_ns) if inside else self._release_time(micros))
            if size > 0:
                made.append(buffer := self._add(node, use.allocator, "scratch", size))
                buffer.start_ns, buffer.end_ns, buffer.recorded = time_ns, NEVER, True
                waiting[size].append(buffer)
            elif waiting[-size]:
                waiting[-size].popleft().end_ns = time_ns
        return made

    def _release_time(self, micros: int) -> int:
        """Records have whole microseconds. Most releases happen as a node ends, and ends are known better."""
        at = bisect.bisect_left(self._ends, (micros * 1000, 0))
        end_ns, op_end_ns = self._ends[at] if at < len(self._ends) else (0, NEVER)
        return end_ns if op_end_ns < (micros + 1) * 1000 else micros * 1000

    def _output(self, node: NodeRun, output: Output, inputs: list[Buffer], unclaimed: list[Buffer]) -> Buffer | None:
        size = output.allocated_bytes or output.requested_bytes
        if not size or node.op in FEEDS:  # A feed borrows the caller's array.
            return None
        known = self._at_address.get((output.allocator, output.address)) if output.address else None
        if known is not None and any(known is buffer for buffer in inputs):
            return known
        for buffer in unclaimed:
            if buffer.size == size and buffer.allocator == output.allocator and buffer.end_ns > node.counter_read_ns:
                unclaimed[:] = [other for other in unclaimed if other is not buffer]
                buffer.owner = self._owner(node, "output", output)
                return buffer
        if node.op.startswith("IteratorGetNext"):  # Made by the input pipeline, with no record.
            return self._add(node, output.allocator, "input", size, output)
        copied = node.op == "ReadVariableOp" and any(use.live_bytes >= size for use in node.uses)  # Sparse updates do.
        held = node.op in _HELD_KINDS and not copied
        if held and known is None:
            return self._held(node, output, size)
        if output.allocator in self._recorded or (self._tracked and not any(use.peak_bytes for use in node.uses)):
            return known
        if held or _ALIASING.fullmatch(node.op):
            return known or (inputs[0] if inputs and not output.address else None)
        if known is not None and not known.earlier:  # Its address is in use again, so it has been freed.
            known.end_ns = min(known.end_ns, max(node.start_ns, known.start_ns + 1))
        return self._add(node, output.allocator, "output", size, output)

    def _held(self, node: NodeRun, output: Output, size: int) -> Buffer | None:
        variable = node.inputs[0] if node.op == "ReadVariableOp" and node.inputs else node.name
        if variable in self._variables or node.op == "VarHandleOp":
            return self._variables.get(variable)
        buffer = self._add(node._replace(name=variable), output.allocator, _HELD_KINDS[node.op], size, output)
        buffer.earlier = True
        return buffer

    def _add(self, node: NodeRun, allocator: str, kind: str, size: int, output: Output | None = None) -> Buffer:
        buffer = Buffer(
            allocator, self._owner(node, kind, output), size, node.start_ns, max(node.end_ns, node.start_ns + 1), False
        )
        self.buffers.append(buffer)
        return buffer

    def _owner(self, node: NodeRun, kind: str, output: Output | None) -> Owner:
        if output is None:
            owner = Owner(node.name, kind, node.op or None)
        else:
            padding = max(0, output.allocated_bytes - output.requested_bytes) if output.allocated_bytes else None
            name = f"{node.name}:{output.slot}" if output.slot else node.name
            owner = Owner(name, kind, node.op or None, output.shape, output.dtype, None, padding)
        return self._owners.setdefault(owner, owner)
