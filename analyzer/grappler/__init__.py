"""Grappler's peak-memory rule, for a recorded step or for a graph that was not run."""

from analyzer.grappler.estimate import estimate_pools
from analyzer.grappler.graph_memory import GraphMemory

__all__ = ["GraphMemory", "estimate_pools"]
