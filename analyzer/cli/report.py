from typing import Any

import click
from click import option

from analyzer.cli import options as shared
from analyzer.cli.terminal import Destination
from analyzer.model.errors import UsageError

_FORMATS = (*shared.PROSE_AND_JSON, "html", "csv")
_TABLES = "memory, tensors, steps, programs, parameters, batches, padding, forecast, findings or notices"


@click.command()
@shared.paths
@shared.destination(_FORMATS)
@option("--table", metavar="NAME", help=f"The table for CSV: {_TABLES}.")
@shared.plan
@shared.predict
@shared.memory
@shared.objective
@shared.steps
@option("--time", metavar="10ms:25ms", help="Only this window, from the start of the trace.")
@shared.device
@shared.batch_axis
@option("--batch-size", type=int, default=1, metavar="N", help="For a GraphDef's unknown leading dimensions.")
@option("--cross-check", is_flag=True, help="Set XProf's figures beside ours.")
def report(paths: tuple[str, ...], output: str | None, format: str | None, table: str | None, **asked: Any) -> None:
    """Report a run's peak memory, batch sizes and padding plan.

    PATH is the files, folders or URLs of one run, or a saved JSON report to show in another format.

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

    destination = Destination(output, format or ("csv" if table and not output else None), _FORMATS, paths)
    if table and destination.format != "csv":
        raise UsageError("--table picks the table of a CSV file, and the other formats have them all")
    options = make_options(**asked)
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
