"""Options that several commands share."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from analyzer.cli.terminal import progress_bar

if TYPE_CHECKING:
    from analyzer.model.trace import TraceData

Paths = Annotated[list[str], Argument(metavar="PATH...", help="Files, folders or URLs of one run.", show_default=False)]
Output = Annotated[
    str | None, Option("--output", "-o", metavar="FILE", help="Write to a file. Its extension picks the format.")
]
Format = Annotated[str | None, Option(metavar="text|json|markdown", help="The format of the result.")]
Compilations = Annotated[int | None, Option(metavar="N", help="The most sizes to compile. Default: 4.")]
MaxWaste = Annotated[str | None, Option(metavar="10%", help="Find the fewest sizes that keep padding within this.")]
MultipleOf = Annotated[int | None, Option(metavar="N", help="Make every size a multiple. Default: the sharding's.")]
Memory = Annotated[str | None, Option(metavar="16GiB", help="The memory of each device.")]
Objective = Annotated[str, Option(metavar="examples|time", help="Minimise padding, or compile time plus run time.")]
TotalSteps = Annotated[int | None, Option(metavar="N", help="The steps of the whole job, for --objective time.")]
Steps = Annotated[str | None, Option(metavar="3-8", help="Only these steps.")]
Time = Annotated[str | None, Option(metavar="10ms:25ms", help="Only this window, from the start of the trace.")]
Device = Annotated[str | None, Option(metavar="GPU:0", help="Only this device, kind of device or allocator.")]
Function = Annotated[str | None, Option(metavar="NAME", help="Take sizes from this function only.")]
Tensor = Annotated[str | None, Option(metavar="NAME", help="The input that has the batch size.")]
Axis = Annotated[int | None, Option(metavar="N", help="The axis of that input. Default: 0.")]


def read_trace(paths: list[str]) -> "TraceData":
    from analyzer.parsers.loading import load

    with progress_bar("Reading") as progress:
        return load(paths, progress)
