from typing import Annotated

from typer import Argument, Exit, Option

from analyzer.cli import options as shared
from analyzer.cli.terminal import BAD_INPUT, OVER_BUDGET, Destination, progress_bar, say
from analyzer.model.errors import UsageError

_EXIT_CODES = {"within": 0, "over": OVER_BUDGET, "unknown": BAD_INPUT}


def check(
    path: Annotated[str, Argument(metavar="PATH", help="A run, or a saved JSON report.", show_default=False)],
    max_peak: Annotated[str | None, Option(metavar="16GiB", help="The most memory on any device.")] = None,
    max_waste: Annotated[str | None, Option(metavar="10%", help="The most padding, over real examples.")] = None,
    max_compilations: Annotated[int | None, Option(metavar="N", min=0, help="The most compilations.")] = None,
    baseline: Annotated[str | None, Option(metavar="REPORT", help="The report or run to measure growth from.")] = None,
    max_growth: Annotated[str | None, Option(metavar="5%", help="The most that memory may have grown.")] = None,
    device: Annotated[str | None, Option(metavar="GPU", help="Judge only the memory of this device or kind.")] = None,
    function: Annotated[str | None, Option(metavar="NAME", help="Judge only the padding of this function.")] = None,
    output: shared.Output = None,
    format: shared.Format = None,
) -> None:
    """Hold a run to budgets, for CI.

    Exits 0 within budget, 1 over it, and 2 where the trace cannot answer.

    \b
    Examples:
      trace-analyzer check logs/run1 --max-peak 16GiB --max-compilations 4
      trace-analyzer check logs/run1 --baseline baseline.json --max-growth 5%
    """
    from analyzer.runs.budget import Budget, check_blocks, check_report
    from analyzer.runs.sources import report_at

    if (baseline is None) != (max_growth is None):
        raise UsageError("--baseline and --max-growth go together")
    budget = Budget.parse(max_peak, max_waste, max_compilations, max_growth)
    destination = Destination(output, format, ("text", "json", "markdown"), (path, baseline or path))
    with progress_bar("Reading") as progress:
        before = None if baseline is None else report_at(baseline, progress)
        result = check_report(report_at(path, progress), budget, before, device, function)
    destination.show(result, lambda: check_blocks(result))
    if result["outcome"] != "within" and (destination.path or destination.format != "text"):
        say(result["verdicts"][0]["message"])  # So that the job's log has the cause.
    raise Exit(_EXIT_CODES[result["outcome"]])
