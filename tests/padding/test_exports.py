import shlex
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from analyzer.model.errors import UsageError
from analyzer.padding import EXPORT_TARGETS, PRIVACY_NOTE, export_sizes

SIZES = [64, 8, 24, 8, 0]


def run_export(target):
    names = {}
    exec(export_sizes(SIZES, target), names)
    return names


def test_tf_serving_gets_rising_sizes_that_end_at_the_maximum():
    settings = [line for line in export_sizes(SIZES, "tf-serving").splitlines() if not line.startswith("#")]
    assert settings == ["max_batch_size { value: 64 }", *(f"allowed_batch_sizes: {size}" for size in (8, 24, 64))]


def test_vllm_gets_flags_that_a_shell_can_split():
    assert shlex.split(export_sizes(SIZES, "vllm-gpu")) == ["--cudagraph-capture-sizes", "8", "24", "64"]
    assert shlex.split(export_sizes(SIZES, "vllm-tpu")) == ["--additional-config", '{"compilation_sizes": [8, 24]}']


def test_the_batch_op_ends_at_its_maximum(monkeypatch):
    options = {}
    stand_in = SimpleNamespace(nondifferentiable_batch_function=lambda **given: options.update(given) or id)
    monkeypatch.setitem(sys.modules, "tensorflow", stand_in)
    run_export("tf-batch-op")["batched"](abs)
    assert (options["allowed_batch_sizes"], options["max_batch_size"]) == ([8, 24, 64], 64)


def test_tf_data_boundaries_are_exclusive():
    dataset = SimpleNamespace(bucket_by_sequence_length=lambda length_fn, **options: options)
    assert run_export("tf-data")["bucket"](dataset, len, 32) == {
        "bucket_boundaries": [1, 9, 25, 65],
        "bucket_batch_sizes": [32] * 5,
        "pad_to_bucket_boundary": True,
    }


def test_the_jax_function_pads_a_tree_and_masks_the_padding(monkeypatch):
    trees = SimpleNamespace(tree_leaves=list, tree_map=lambda function, tree: list(map(function, tree)))
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(tree_util=trees))
    pad_batch = run_export("jax")["pad_batch"]
    (tokens, features), mask = pad_batch([np.ones((2, 9), np.int32), np.ones((2, 9, 3))], axis=1, fill=-1)
    assert (tokens.tolist(), tokens.dtype, features.shape) == ([[1] * 9 + [-1] * 15] * 2, np.int32, (2, 24, 3))
    assert mask.tolist() == [True] * 9 + [False] * 15
    with pytest.raises(ValueError, match="size 65 exceeds the largest planned size, 64"):
        pad_batch([np.ones(65)])
    with pytest.raises(ValueError, match="one size"):
        pad_batch([np.ones(3), np.ones(4)])


@pytest.mark.parametrize("target", [target for target in EXPORT_TARGETS if not target.startswith("vllm")])
def test_formats_with_comments_warn_about_privacy(target):
    assert PRIVACY_NOTE in export_sizes(SIZES, target).replace("\n# ", " ")


@pytest.mark.parametrize(
    ("sizes", "target"), [([], "jax"), ([0], "vllm-gpu"), ([-1], "jax"), ([2**31], "tf-data"), ([8], "triton")]
)
def test_what_a_system_cannot_take_is_refused(sizes, target):
    with pytest.raises(UsageError):
        export_sizes(sizes, target)
