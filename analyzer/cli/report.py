from typing import Annotated

from typer import Option

from analyzer.cli import options as shared
from analyzer.cli.terminal import Destination
from analyzer.model.errors import UsageError

_TABLES = "memory, tensors, steps, programs, parameters, batches, padding, forecast, findings or notices"


def report(
    paths: shared.Paths,
    output: shared.Output = None,
    format: Annotated[
        str | None, Option(metavar="text|json|markdown|html|csv", help="The format of the report.")
    ] = None,
    table: Annotated[str | None, Option(metavar="NAME", help=f"The table for CSV: {_TABLES}.")] = None,
    compilations: shared.Compilations = None,
    max_waste: shared.MaxWaste = None,
    multiple_of: shared.MultipleOf = None,
    predict: Annotated[str | None, Option(metavar="64,128", help="Forecast the peak at these sizes.")] = None,
    memory: shared.Memory = None,
    objective: shared.Objective = "examples",
    total_steps: shared.TotalSteps = None,
    steps: shared.Steps = None,
    time: shared.Time = None,
    device: shared.Device = None,
    function: shared.Function = None,
    tensor: shared.Tensor = None,
    axis: shared.Axis = None,
    batch_size: Annotated[int, Option(metavar="N", help="For a GraphDef's unknown leading dimensions.")] = 1,
    cross_check: Annotated[bool, Option("--cross-check", help="Set XProf's figures beside ours.")] = False,
) -> None:
    """Report a run's peak memory, batch sizes and padding plan.

    PATH can also be a saved JSON report, to show it in another format.

    \b
    Examples:
      trace-analyzer report logs/run1
      trace-analyzer report logs/run1 --compilations 3 --predict 64,128 -o report.html
    """
    from analyzer.report.build import build_report
    from analyzer.report.options import Options, make_options
    from analyzer.report.prose import report_blocks
    from analyzer.report.report import render
    from analyzer.report.saved import is_saved_report, read_report

    formats = ("csv",) if table else ("text", "json", "markdown", "html", "csv")
    destination = Destination(output, format, formats, paths)
    options = make_options(
        compilations=compilations, max_waste=max_waste, multiple_of=multiple_of, predict=predict, memory=memory,
        objective=objective, total_steps=total_steps, steps=steps, time=time, device=device, function=function,
        tensor=tensor, axis=axis, batch_size=batch_size, cross_check=cross_check,
    )  # fmt: skip
    if len(paths) == 1 and is_saved_report(paths[0]):
        if options != Options():
            raise UsageError(f"{paths[0]}: is a saved report, and those options need the trace itself")
        data = read_report(paths[0])
    else:
        data = build_report(shared.read_trace(paths), options)
    if destination.format in ("html", "csv"):
        destination.write(render(data, destination.format, table))
    else:
        destination.show(data, lambda: report_blocks(data))
