from typing import Any

import click

from analyzer.cli import options as shared
from analyzer.cli.terminal import Destination


@click.command()
@shared.paths
@shared.memory
@shared.destination()
@shared.multiple_of
@shared.device
@shared.batch_axis
def fit(paths: tuple[str, ...], output: str | None, format: str | None, **asked: Any) -> None:
    """Find the largest batch, or sequence length, that fits on each device.

    The limit defaults to the capacity in the trace. 16GiB and 16g are binary units; 16GB is decimal.

    \b
    Example:
      trace-analyzer fit logs/run1 --memory 16GiB
    """
    from analyzer.report.fitting import fit_blocks, fit_result
    from analyzer.report.options import make_options

    destination = Destination(output, format, shared.PROSE_AND_JSON, paths)
    options = make_options(**asked)
    result = fit_result(shared.read_trace(paths), options)
    destination.show(result, lambda: fit_blocks(result, asked["memory"]))
