"""The two functions that most programs need."""

import os
from collections.abc import Iterable

from analyzer.model.errors import UsageError
from analyzer.parsers import loading
from analyzer.parsers.files import Location
from analyzer.report.build import build_report
from analyzer.report.options import make_options
from analyzer.report.report import Report
from analyzer.report.trace import Trace


def load(path: Location | Iterable[Location]) -> Trace:
    """Read one run from a file, a folder, a URL, or a list of them. Bad input raises `TraceError`."""
    paths = list(path) if isinstance(path, Iterable) and not isinstance(path, str | os.PathLike) else [path]
    if not all(isinstance(item, str | os.PathLike) for item in paths):
        raise UsageError(f"expected a path, a URL or a list of them, not {type(path).__name__}")
    return Trace(loading.load(paths))


def analyze(
    path: Trace | Location | Iterable[Location],
    compilations: int | None = None,
    predict: Iterable[int] | int | None = None,
    *,
    memory: int | str | None = None,
    objective: str = "examples",
    total_steps: int | None = None,
    max_waste: float | str | None = None,
    multiple_of: int | None = None,
    steps: Iterable[int] | int | str | None = None,
    time: tuple[float | None, float | None] | str | None = None,
    device: str | None = None,
    function: str | None = None,
    tensor: str | None = None,
    axis: int | None = None,
    batch_size: int = 1,
    cross_check: bool = False,
) -> Report:
    """Report on one run. The arguments are the options of `trace-analyzer report`.

    Args:
        path: A `Trace`, or anything that `load` takes.
        compilations: The most sizes that a plan may have: 4, unless `max_waste` or the objective decides.
        predict: Sizes at which to forecast the peak.
        memory: A limit for each device, in bytes or as text like "16GiB". No planned size exceeds it.
        objective: "examples" minimises padding; "time" minimises compile time plus run time over `total_steps`.
        max_waste: The padding to stay within, as a share of the real examples.
        multiple_of: What every planned size is a multiple of. By default, the ways that the axis is sharded.
        steps, time, device: Look only at these steps, this window (in seconds, or like "10ms:25ms"), or this device.
        function, tensor, axis: Where the batch size is, in place of our reading.
        batch_size: For a GraphDef's unknown leading dimensions.
        cross_check: Set XProf's figures beside ours.
    """
    options = make_options(
        compilations=compilations,
        predict=predict,
        memory=memory,
        objective=objective,
        total_steps=total_steps,
        max_waste=max_waste,
        multiple_of=multiple_of,
        steps=steps,
        time=time,
        device=device,
        function=function,
        tensor=tensor,
        axis=axis,
        batch_size=batch_size,
        cross_check=cross_check,
    )
    trace = path if isinstance(path, Trace) else load(path)
    return Report(build_report(trace._data, options))
