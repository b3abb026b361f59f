"""A Python counterpart of Grappler's GraphMemory class."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from analyzer.grappler.devices import device_names, matching_devices
from analyzer.grappler.estimate import estimate, some_names
from analyzer.grappler.lifetimes import LiveTensor, MemoryUsage, peak_usage, tensors_by_device
from analyzer.grappler.recorded import recorded_executions
from analyzer.model.errors import UsageError
from analyzer.parsers.messages import read_graph, read_partition_graphs, read_step_record

_UNKNOWN = -1


class GraphMemory:
    """The peak of each device by Grappler's rule, which adds up op outputs and is not what an allocator held.

    `graph` is a GraphDef, as a message or a path. Each `infer_*` call replaces the result of the one before.
    """

    def __init__(self, graph: object = None) -> None:
        self._graph = None if graph is None else read_graph(graph)
        self._peaks: dict[str, MemoryUsage] = {}
        self._unknown_ops: tuple[str, ...] = ()

    @property
    def devices(self) -> tuple[str, ...]:
        """The devices whose peak is known."""
        return tuple(self._peaks)

    @property
    def unknown_ops(self) -> tuple[str, ...]:
        """The ops whose memory the last inference could not tell. If there are any, its peaks may be too low."""
        return self._unknown_ops

    def infer_from_trace(self, step_stats: object) -> None:
        """Read one recorded step: StepStats or RunMetadata, as a message or a path."""
        self._keep({}, ())
        graphs = [*([self._graph] if self._graph else []), *read_partition_graphs(step_stats)]
        executions, without_inputs = recorded_executions(read_step_record(step_stats), graphs)
        self._keep(tensors_by_device(executions), without_inputs)
        if not self._peaks:
            warnings.warn("The step records no allocated bytes. Trace it with FULL_TRACE.", stacklevel=2)
        elif without_inputs:
            message = f"The peaks may be too low: the inputs of {some_names(without_inputs)} are not known."
            warnings.warn(message, stacklevel=2)

    def infer_statically(self, devices: object = None, batch_size: int = 1) -> None:
        """Simulate a run of every op in the graph. Needs no TensorFlow.

        `devices` are names such as "/GPU:0", by default those that the graph asks for. `batch_size` fills an
        unknown leading dimension.
        """
        self._keep({}, ())
        if self._graph is None:
            raise UsageError("infer_statically needs a graph; pass one to GraphMemory()")
        result = estimate(self._graph, None if devices is None else device_names(devices), batch_size)
        self._keep(result.tensors, result.unknown_ops)
        for notice in result.notices:
            if notice.code != "assumed_batch_size":  # Here it is the caller's own argument.
                warnings.warn(notice.message, stacklevel=2)

    def infer_dynamically(self, session: Any, fetches: Any, feed_dict: Any = None) -> None:
        """Run one traced step in a `tf.compat.v1.Session` and read it. The step is real: it updates variables."""
        self._keep({}, ())
        try:
            import tensorflow as tf
        except ImportError as error:
            raise UsageError("infer_dynamically needs TensorFlow, which is not installed") from error

        options = tf.compat.v1.RunOptions(trace_level=tf.compat.v1.RunOptions.FULL_TRACE)
        metadata = tf.compat.v1.RunMetadata()
        session.run(fetches, feed_dict=feed_dict, options=options, run_metadata=metadata)
        self.infer_from_trace(metadata)

    def worst_case_memory_usage(self) -> int:
        """The highest peak of any one device, in bytes; -1 if unknown."""
        return max((usage.used_memory for usage in self._peaks.values()), default=_UNKNOWN)

    def peak_memory_usage(self, device: str) -> MemoryUsage:
        """A device's peak and the tensors live at it. Any spelling that means one device will do, such as "GPU:0"."""
        found = [device] if device in self._peaks else matching_devices(device, self._peaks)
        if len(found) > 1:
            raise UsageError(f"{device!r} could mean any of {some_names(found)}")
        return self._peaks[found[0]] if found else MemoryUsage(_UNKNOWN, [])

    def _keep(self, tensors: Mapping[str, list[LiveTensor]], unknown_ops: Iterable[str]) -> None:
        peaks = {device: peak_usage(tensors[device]) for device in sorted(tensors)}
        # A peak of 0 means that sizes were not recorded.
        self._peaks = {device: usage for device, usage in peaks.items() if usage.used_memory}
        self._unknown_ops = tuple(unknown_ops)
