from analyzer.cli import options as shared
from analyzer.cli.terminal import Destination


def info(paths: shared.Paths, output: shared.Output = None, format: shared.Format = None) -> None:
    """List what a trace holds, and which questions it can answer.

    \b
    Example:
      trace-analyzer info logs/run1
    """
    from analyzer.report.contents import contents, contents_blocks

    destination = Destination(output, format, ("text", "json", "markdown"), paths)
    held = contents(shared.read_trace(paths))
    destination.show(held, lambda: contents_blocks(held))
