"""A list of sizes as the configuration or code that each system takes."""

import json
import textwrap
from collections.abc import Callable, Iterable

from analyzer.model.errors import UsageError
from analyzer.padding.arguments import size_array
from analyzer.padding.targets import SERVERS, check_target, vllm_tpu_default

PRIVACY_NOTE = (
    "Sizes fitted to a differentially private run depend on the batches that it sampled, and can leak information. "
    "Plan from the data set's size and the sampling rate before you publish them."
)
_LARGEST_INT32 = 2**31 - 1

_BATCH_OP = '''\
import functools
import uuid

import tensorflow as tf

# The allowed_batch_sizes attribute of BatchFunction. Its last entry must equal max_batch_size.
ALLOWED_BATCH_SIZES = {sizes}
MAX_BATCH_SIZE = {largest}


def batched(function, num_batch_threads=1, batch_timeout_micros=1000):
    """Merge concurrent calls to `function`, and pad each batch to an allowed size."""
    merged = tf.nondifferentiable_batch_function(
        num_batch_threads=num_batch_threads,
        max_batch_size=MAX_BATCH_SIZE,
        batch_timeout_micros=batch_timeout_micros,
        allowed_batch_sizes=ALLOWED_BATCH_SIZES,
    )(function)

    @functools.cache
    def traced(*specs):
        # The queue is named after the scope, and functions whose scopes are alike would share one.
        scope = f"batched_{{uuid.uuid4().hex}}"

        def scoped(*tensors):
            with tf.name_scope(scope):
                return merged(*tensors)

        return tf.function(scoped, input_signature=specs)

    def call(*tensors):
        # With a known first dimension, `function` would take one caller's size for that of the padded batch.
        tensors = [tf.convert_to_tensor(tensor) for tensor in tensors]
        return traced(*(tf.TensorSpec([None, *t.shape[1:]], t.dtype) for t in tensors))(*tensors)

    return call
'''

_TF_DATA = '''\
# Boundaries are exclusive, so each is a padded length plus 1.
BUCKET_BOUNDARIES = {boundaries}


def bucket(dataset, length_fn, batch_size, **options):
    """Batch elements of like length, padded to a planned length. An element longer than {largest} is an error.

    The last batch of each bucket may be short, which is one more shape to compile: see `drop_remainder`.
    """
    return dataset.bucket_by_sequence_length(
        length_fn,
        bucket_boundaries=BUCKET_BOUNDARIES,
        bucket_batch_sizes=[batch_size] * (len(BUCKET_BOUNDARIES) + 1),
        pad_to_bucket_boundary=True,
        **options,
    )
'''

_JAX = '''\
import jax
import numpy as np

SIZES = {sizes}


def pad_batch(batch, axis=0, fill=0):
    """Pad every array of a pytree along `axis` to the next planned size. Call it outside `jax.jit`.

    Returns the padded pytree and a 1-D mask that is true for real entries. Use the mask in every sum and mean.
    """
    lengths = {{np.shape(leaf)[axis] for leaf in jax.tree_util.tree_leaves(batch)}}
    if len(lengths) != 1:
        raise ValueError(f"the arrays must have one size on axis {{axis}}, but have {{sorted(lengths)}}")
    (length,) = lengths
    if length > SIZES[-1]:
        raise ValueError(f"size {{length}} exceeds the largest planned size, {{SIZES[-1]}}: plan again to cover it")
    size = next(size for size in SIZES if size >= length)

    def pad(leaf):
        widths = [(0, 0)] * np.ndim(leaf)
        widths[axis] = (0, size - length)
        # On the host, because jnp.pad would itself compile once for every unpadded size.
        return np.pad(np.asarray(leaf), widths, constant_values=fill)

    return jax.tree_util.tree_map(pad, batch), np.arange(size) < length
'''


def export_sizes(sizes: Iterable[int], target: str) -> str:
    """The text to paste into `target`. Servers never compile an empty batch, so they are not given size 0."""
    check_target(target)
    listed = sorted(set(size_array(sizes, "a size to export").tolist()))
    if target in SERVERS:
        listed = [size for size in listed if size]
    if not listed:
        raise UsageError(f"there is no size to export: {target} needs one{' above 0' if target in SERVERS else ''}")
    if target.startswith("tf-") and listed[-1] >= _LARGEST_INT32:
        raise UsageError(f"{target} holds sizes in 32 bits, so it cannot take {listed[-1]:,}")
    return _WRITERS[target](listed)


def _comment(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="# ", subsequent_indent="# ") + "\n"


def _tf_serving(sizes: list[int]) -> str:
    usage = (
        "Pass with --enable_batching --batching_parameters_file=FILE. "
        f"With enable_large_batch_splitting, also set max_execution_batch_size to {sizes[-1]}."
    )
    allowed = "".join(f"allowed_batch_sizes: {size}\n" for size in sizes)
    return f"{_comment(PRIVACY_NOTE)}{_comment(usage)}max_batch_size {{ value: {sizes[-1]} }}\n{allowed}"


def _python(template: str) -> Callable[[list[int]], str]:
    def write(sizes: list[int]) -> str:
        code = template.format(sizes=sizes, largest=sizes[-1], boundaries=[size + 1 for size in sizes])
        return f"{_comment(PRIVACY_NOTE)}\n{code}"

    return write


# The vLLM exports are bare flags: a comment would end the command that they are pasted into.
def _vllm_gpu(sizes: list[int]) -> str:
    return f"--cudagraph-capture-sizes {' '.join(map(str, sizes))}\n"


def _vllm_tpu(sizes: list[int]) -> str:
    default = vllm_tpu_default(sizes[-1])
    return f"--additional-config '{json.dumps({'compilation_sizes': [s for s in sizes if s not in default]})}'\n"


_WRITERS = {
    "tf-serving": _tf_serving,
    "tf-batch-op": _python(_BATCH_OP),
    "vllm-gpu": _vllm_gpu,
    "vllm-tpu": _vllm_tpu,
    "tf-data": _python(_TF_DATA),
    "jax": _python(_JAX),
}
