from contextlib import nullcontext
from typing import Annotated

from typer import Argument, Exit, Option

from analyzer.cli import options as shared
from analyzer.cli.terminal import SOME_RUNS_FAILED, Destination, progress_bar, say
from analyzer.model.errors import UsageError


def runs(
    root: Annotated[str, Argument(metavar="ROOT", help="The folder or URL to search for runs.", show_default=False)],
    site: Annotated[str, Option("--output", "-o", metavar="SITE", help="The folder to write.", show_default=False)],
    jobs: Annotated[int | None, Option(metavar="N", min=1, help="Local processes. Default: one for each core.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Do the work on this Dask cluster.")] = None,
    compilations: shared.Compilations = None,
    max_waste: shared.MaxWaste = None,
    multiple_of: shared.MultipleOf = None,
    predict: Annotated[str | None, Option(metavar="64,128", help="Forecast the peak at these sizes.")] = None,
    steps: shared.Steps = None,
    device: shared.Device = None,
    function: shared.Function = None,
) -> None:
    """Report on every run under a folder, with an index, a summary and pooled plans.

    A second call redoes only what changed. Exits 3 if some runs failed.

    \b
    Examples:
      trace-analyzer runs logs -o site
      trace-analyzer runs s3://bucket/sweep -o site --scheduler tcp://scheduler:8786
    """
    from analyzer.report.options import make_options
    from analyzer.runs.api import executor
    from analyzer.runs.cluster import connect
    from analyzer.runs.index import closing_blocks
    from analyzer.runs.site import INDEX
    from analyzer.runs.survey import survey

    if jobs and scheduler is not None:
        raise UsageError("--jobs counts local processes, so leave it out with --scheduler")
    options = make_options(
        compilations=compilations, max_waste=max_waste, multiple_of=multiple_of, predict=predict, steps=steps,
        device=device, function=function,
    )  # fmt: skip
    with nullcontext() if scheduler is None else connect(scheduler) as client, progress_bar("Runs") as progress:
        result = survey(root, site, options, executor(jobs, client), progress)
    blocks = closing_blocks(result.rows, result.plans, result.notices, result.analysed)
    Destination(None, None, ("text",)).show(None, lambda: blocks)
    say(f"wrote {site.rstrip('/')}/{INDEX}")
    raise Exit(SOME_RUNS_FAILED if any(row.status == "failed" for row in result.rows) else 0)
