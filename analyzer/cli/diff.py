from typing import Annotated

from typer import Argument, Option

from analyzer.cli import options as shared
from analyzer.cli.terminal import Destination, progress_bar


def diff(
    a: Annotated[str, Argument(metavar="A", help="The earlier run or saved JSON report.", show_default=False)],
    b: Annotated[str, Argument(metavar="B", help="The later one.", show_default=False)],
    output: shared.Output = None,
    format: Annotated[str | None, Option(metavar="text|json|markdown|html", help="The format of the result.")] = None,
) -> None:
    """Show what changed between two runs, and which ops and lines account for it.

    \b
    Examples:
      trace-analyzer diff logs/monday logs/tuesday
      trace-analyzer diff baseline.json logs/tuesday -o diff.html
    """
    from analyzer.runs.diff import diff_reports
    from analyzer.runs.diff_prose import diff_blocks
    from analyzer.runs.sources import report_at

    destination = Destination(output, format, ("text", "json", "markdown", "html"), (a, b))
    with progress_bar("Reading") as progress:
        result = diff_reports(report_at(a, progress), report_at(b, progress))
    if destination.format == "html":
        from analyzer.runs.diff_page import diff_page

        destination.write(diff_page(result))
    else:
        destination.show(result, lambda: diff_blocks(result))
