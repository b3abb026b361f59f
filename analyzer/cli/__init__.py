"""Thin commands, and the one place where errors become exit codes.

A command imports the analysis inside its body, so that help and completion load no heavy library.
"""

import gc
import os
import sys
from typing import Annotated

import typer

from analyzer.cli import check, diff, fit, info, pad, report, runs
from analyzer.cli.terminal import BAD_INPUT, say
from analyzer.model.errors import TraceError
from analyzer.version import __version__

_INTERRUPTED = 130

app = typer.Typer(
    name="trace-analyzer",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="\b\nExample:\n  trace-analyzer report logs/run1",
)
for command in (report.report, pad.pad, fit.fit, info.info, runs.runs, diff.diff, check.check):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"trace-analyzer {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Peak memory, real batch sizes and a padding plan, from a TensorFlow or JAX profile.

    Exit codes: 0 done, 1 a budget was exceeded, 2 bad usage or input, 3 some of many runs failed.
    """


def main() -> None:
    # Nothing here multiplies large matrices, and starting BLAS's threads takes a noticeable part of a short run.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A large StepStats makes millions of objects and no cycles, and scanning them takes a quarter of the time.
    gc.set_threshold(1_000_000)
    try:
        app(prog_name="trace-analyzer")
    except TraceError as error:
        say(f"error: {error}")
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
