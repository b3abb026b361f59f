import sys
from typing import Annotated

from typer import Argument, Option

from analyzer.cli import options as shared
from analyzer.cli.terminal import Destination, say
from analyzer.model.errors import UsageError

_TARGETS = "tf-serving, tf-batch-op, vllm-gpu, vllm-tpu, tf-data or jax"


def pad(
    inputs: Annotated[
        list[str] | None,
        Argument(metavar="[INPUT]...", help="Traces, a file of sizes, or - for standard input.", show_default=False),
    ] = None,
    compilations: shared.Compilations = None,
    max_waste: shared.MaxWaste = None,
    export: Annotated[str | None, Option(metavar="TARGET", help=f"Write the plan for {_TARGETS}.")] = None,
    output: shared.Output = None,
    format: shared.Format = None,
    multiple_of: shared.MultipleOf = None,
    cover: Annotated[int, Option(metavar="N", help="A size that the plan must hold.", show_default=False)] = 0,
    keep: Annotated[str | None, Option(metavar="8,64", help="Sizes that must stay in the plan.")] = None,
    cost: Annotated[str, Option(metavar="linear|quadratic", help="How a batch's cost grows with its size.")] = "linear",
    column: Annotated[str | None, Option(metavar="NAME", help="The column of sizes, in a file with several.")] = None,
    dataset_size: Annotated[int | None, Option(metavar="N", help="Plan for Poisson sampling, with no input.")] = None,
    sampling_rate: Annotated[
        float | None, Option(metavar="0.01", help="The chance that an example joins a batch.")
    ] = None,
    memory: shared.Memory = None,
    objective: shared.Objective = "examples",
    total_steps: shared.TotalSteps = None,
    steps: shared.Steps = None,
    function: shared.Function = None,
    tensor: shared.Tensor = None,
    axis: shared.Axis = None,
) -> None:
    """Choose the sizes to compile and pad to.

    A file of sizes is a list, CSV, TSV, JSON, .npy, or the table that vLLM prints with --cudagraph-metrics.

    \b
    Examples:
      trace-analyzer pad logs/run1 --compilations 4
      trace-analyzer pad sizes.csv --max-waste 5% --export tf-serving -o batching.pbtxt
      trace-analyzer pad --dataset-size 50000 --sampling-rate 0.01 --export jax
    """
    from analyzer.padding import PRIVACY_NOTE
    from analyzer.report import planning
    from analyzer.report.options import make_options

    if export and format:
        raise UsageError("--export has a format of its own; leave --format out (JSON has every export under `exports`)")
    destination = Destination(output, "text" if export else format, ("text", "json", "markdown"), inputs or ())
    options = make_options(
        compilations=compilations, max_waste=max_waste, target=export, multiple_of=multiple_of, cover=cover, keep=keep,
        cost=cost, memory=memory, objective=objective, total_steps=total_steps, steps=steps, function=function,
        tensor=tensor, axis=axis,
    )  # fmt: skip
    if dataset_size is not None or sampling_rate is not None:
        if dataset_size is None or sampling_rate is None or inputs:
            raise UsageError("Poisson sampling takes both --dataset-size and --sampling-rate, and no input")
        result = planning.from_sampling(dataset_size, sampling_rate, options)
    elif not inputs and sys.stdin.isatty():
        raise UsageError("give a trace or a file of sizes, or pipe sizes in; see `trace-analyzer pad --help`")
    elif not inputs or inputs == ["-"]:
        result = planning.from_sizes(sys.stdin.buffer.read(), "standard input", column, options)
    elif (data := planning.size_file_bytes(inputs[0])) is None:
        result = planning.from_trace(shared.read_trace(inputs), options)
    elif len(inputs) == 1:
        result = planning.from_sizes(data, inputs[0], column, options)
    else:
        raise UsageError(f"{inputs[0]}: a file of sizes must be the only input")
    if not export:
        destination.show(result, lambda: planning.pad_blocks(result))
        return
    text, cautions = planning.exported(result, export)
    destination.write(text)
    for message in (*cautions, PRIVACY_NOTE):
        say(message)
