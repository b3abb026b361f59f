"""The lists that people use when they have no plan."""

from collections.abc import Iterator

import numpy as np

from analyzer.padding.arguments import Sizes
from analyzer.padding.histogram import Histogram
from analyzer.padding.optimizer import Constraints, round_up
from analyzer.padding.targets import JAX_PRIVACY_MULTIPLE, VLLM_GPU_DEFAULT, vllm_tpu_default


def baseline_lists(
    histogram: Histogram, constraints: Constraints, budget: int, in_use: Sizes | None, target: str | None
) -> Iterator[tuple[str, Sizes]]:
    """Names and ascending sizes. A rule such as powers of two counts only the sizes that it would compile."""
    if not len(histogram.sizes):
        return
    multiple = constraints.multiple_of
    largest = max(histogram.largest, constraints.cover)
    to_hold = np.union1d(histogram.sizes, [largest])
    if in_use is not None and len(in_use):
        yield "in use", np.unique(in_use)

    powers = round_up(2 ** np.arange(61, dtype=np.int64), multiple)
    yield "powers of two", np.unique(powers[powers.searchsorted(to_hold)])
    steps = [round_up(-(-largest * step // budget), multiple) for step in range(1, budget + 1)]
    yield "even steps", np.unique(np.array(steps, dtype=np.int64))

    # tf.data has no entry: its default pads each batch to its longest element, which sizes alone do not give.
    if target in ("tf-serving", "tf-batch-op"):
        yield f"{target} default", histogram.sizes
    elif target == "vllm-gpu":
        yield "vllm-gpu default", np.array(VLLM_GPU_DEFAULT, dtype=np.int64)
    elif target == "vllm-tpu":
        yield "vllm-tpu default", np.array(vllm_tpu_default(largest), dtype=np.int64)
    elif target == "jax":
        yield "jax_privacy default", np.unique(round_up(histogram.sizes, JAX_PRIVACY_MULTIPLE))
