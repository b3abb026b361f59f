"""Options that several commands share. Those of the analysis have the names that `make_options` takes."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click
from click import option

from analyzer.cli.terminal import progress_bar

if TYPE_CHECKING:
    from analyzer.model.trace import TraceData

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
PROSE_AND_JSON = ("text", "json", "markdown")
LOCATION = click.Path(readable=False)  # For completion only: it may be a URL.


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def destination(formats: Sequence[str] = PROSE_AND_JSON) -> Decorator:
    return together(
        option(
            "--output", "-o", type=LOCATION, metavar="FILE", help="Write to a file. Its extension picks the format."
        ),
        option("--format", type=click.Choice(formats), help="The format of the result."),
    )


paths = click.argument("paths", nargs=-1, required=True, type=LOCATION, metavar="PATH...")
multiple_of = option(
    "--multiple-of", type=int, metavar="N", help="Make every size a multiple. Default: the sharding's."
)
plan = together(
    option("--compilations", type=int, metavar="N", help="The most sizes to compile. Default: 4."),
    option("--max-waste", metavar="10%", help="Find the fewest sizes that keep padding within this."),
    multiple_of,
)
predict = option("--predict", metavar="64,128", help="Forecast the peak at these sizes.")
memory = option("--memory", metavar="16GiB", help="The memory of each device.")
objective = together(
    option(
        "--objective",
        type=click.Choice(("examples", "time")),
        default="examples",
        help="Minimise padding, or compile time plus run time.",
    ),
    option("--total-steps", type=int, metavar="N", help="The steps of the whole job, for --objective time."),
)
steps = option("--steps", metavar="3-8", help="Only these steps.")
device = option("--device", metavar="GPU:0", help="Only this device, kind of device or allocator.")
function = option("--function", metavar="NAME", help="Take sizes from this function only.")
batch_axis = together(
    function,
    option("--tensor", metavar="NAME", help="The input that has the batch size."),
    option("--axis", type=int, metavar="N", help="The axis of that input. Default: 0."),
)


def read_trace(locations: Sequence[str]) -> "TraceData":
    from analyzer.parsers.loading import load

    with progress_bar("Reading") as progress:
        return load(locations, progress)
