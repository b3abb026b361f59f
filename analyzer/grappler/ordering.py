"""The order in which a graph's ops can run."""

from collections import defaultdict

from analyzer.model.errors import DamageError
from analyzer.model.graph import Graph, Node
from analyzer.model.step_record import split_tensor_name

MERGES = frozenset({"Merge", "RefMerge"})
_LOOP_ENDS = frozenset({"NextIteration", "RefNextIteration"})


def producer_name(input_name: str) -> str:
    return split_tensor_name(input_name.removeprefix("^"))[0]


def cut_loops(graph: Graph) -> tuple[list[Node], list[tuple[str, str]]]:
    """The nodes without the edges that close while loops, and those edges as (Merge, NextIteration) names."""
    loop_ends = {node.name for node in graph.nodes if node.op in _LOOP_ENDS}
    nodes, back_edges = [], []
    for node in graph.nodes:
        if node.op in MERGES:
            back_edges += [(node.name, end) for end in map(producer_name, node.inputs) if end in loop_ends]
            node = node._replace(inputs=tuple(name for name in node.inputs if producer_name(name) not in loop_ends))
        nodes.append(node)
    return nodes, back_edges


def dependency_order(nodes: list[Node]) -> list[Node]:
    """Producers before consumers. A node on or behind a cycle can never run, and is left out."""
    names: set[str] = set()
    for node in nodes:
        if node.name in names:
            raise DamageError(f"its graph has two ops named {node.name[:80]!r}")
        names.add(node.name)
    consumers, waiting = defaultdict(list), {}
    for node in nodes:
        producers = names.intersection(map(producer_name, node.inputs))
        waiting[node.name] = len(producers)
        for producer in producers:
            consumers[producer].append(node)
    ordered = [node for node in nodes if not waiting[node.name]]
    for node in ordered:  # Grows while it is read.
        for consumer in consumers[node.name]:
            waiting[consumer.name] -= 1
            if not waiting[consumer.name]:
                ordered.append(consumer)
    return ordered
