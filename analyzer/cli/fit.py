from analyzer.cli import options as shared
from analyzer.cli.terminal import Destination


def fit(
    paths: shared.Paths,
    memory: shared.Memory = None,
    output: shared.Output = None,
    format: shared.Format = None,
    multiple_of: shared.MultipleOf = None,
    device: shared.Device = None,
    function: shared.Function = None,
    tensor: shared.Tensor = None,
    axis: shared.Axis = None,
) -> None:
    """Find the largest batch, or sequence length, that fits on each device.

    The limit defaults to the capacity in the trace. 16GiB and 16g are binary units; 16GB is decimal.

    \b
    Example:
      trace-analyzer fit logs/run1 --memory 16GiB
    """
    from analyzer.report.fitting import fit_blocks, fit_result
    from analyzer.report.options import make_options

    destination = Destination(output, format, ("text", "json", "markdown"), paths)
    options = make_options(
        memory=memory, multiple_of=multiple_of, device=device, function=function, tensor=tensor, axis=axis
    )
    result = fit_result(shared.read_trace(paths), options)
    destination.show(result, lambda: fit_blocks(result, memory))
