"""Run models that the forecast's rules were not fitted to at the size that `fit` returns."""

import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import analyzer


def spec(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def mixer(params, patches):
    for across, within in params:
        patches = patches + jnp.einsum("bpc,pq->bqc", jax.nn.elu(patches), across)
        patches = patches * jax.nn.sigmoid(patches @ within)
    return jnp.mean(jnp.abs(patches))


def gated_experts(params, x):
    gates = jax.nn.softmax(x @ params[0])
    hidden = jax.nn.silu(jnp.einsum("bd,edh->beh", x, params[1]))
    return jnp.mean(jnp.einsum("be,beh,ehd->bd", gates, hidden, params[2]) ** 2)


def message_passing(params, nodes):
    for weights in params:
        nearness = jax.nn.sigmoid(jnp.einsum("bid,bjd->bij", nodes, nodes))
        nodes = nodes + jnp.tanh(nearness @ nodes @ weights)
    return jnp.mean(nodes**2)


MODELS = {
    "mixer": (mixer, [(spec(14, 14), spec(36, 36))] * 3, lambda n: spec(n, 14, 36), (10, 25), 4 << 20),
    "gated experts": (
        gated_experts,
        [spec(40, 6), spec(6, 40, 80), spec(6, 80, 40)],
        lambda n: spec(n, 40),
        (14, 30),
        3 << 19,
    ),
    "message passing": (message_passing, [spec(20, 20)] * 3, lambda n: spec(3, n, 20), (18, 44), 3 << 20),
}


def fit(command, path, limit):
    (forecast,) = json.loads(command("fit", path, "--memory", limit, "--format", "json").stdout)["forecast"]
    assert forecast["fit"]["confident"]
    return forecast["fit"]["size"]


def assert_fits_and_is_near_the_largest(size, needs, limit):
    largest = size
    while needs(largest + max(1, size // 100)) <= limit:
        largest += max(1, size // 100)
    print(f"fit gave {size}; the true largest is about {largest} ({size / largest - 1:+.1%})")
    assert needs(size) <= limit
    assert size >= 0.85 * largest


@pytest.mark.parametrize("name", MODELS)
def test_jax(command, tmp_path, name):
    loss, params, batch, sizes, limit = MODELS[name]
    step = jax.jit(jax.grad(loss))

    def needs(size):
        memory = step.lower(params, batch(size)).compile().memory_analysis()
        return memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes

    jax.clear_caches()
    compiled = [step.lower(params, batch(size)).compile() for size in sizes]
    with analyzer.record("jax", tmp_path):
        pass
    del compiled
    assert_fits_and_is_near_the_largest(
        fit(lambda *a: command(*a, "--function", loss.__name__), tmp_path, limit), needs, limit
    )


TENSORFLOW_MODEL = """
import sys, analyzer, tensorflow as tf
tf.config.threading.set_inter_op_parallelism_threads(1)
table, *dense = [tf.Variable(tf.ones(shape)) for shape in ([300, 40], [360, 400], [400, 400], [400, 400], [400, 12])]

@tf.function(input_signature=[tf.TensorSpec([None, 9], tf.int32)])
def step(ids):
    hidden = tf.reshape(tf.gather(table, ids), [-1, 360])
    for weights in dense:
        hidden = tf.nn.softplus(hidden @ weights)
    return tf.gradients(tf.reduce_mean(hidden), dense)

step(tf.zeros([1, 9], tf.int32))
if len(sys.argv) > 1:
    with analyzer.record("tensorflow", sys.argv[1]) as recorder:
        for size in (400, 700, 1000):
            with recorder.step(size):
                step(tf.zeros([size, 9], tf.int32))
else:
    for line in sys.stdin:
        tf.config.experimental.reset_memory_stats("CPU:0")
        step(tf.zeros([int(line), 9], tf.int32))
        print(tf.config.experimental.get_memory_info("CPU:0")["peak"], flush=True)
"""


def test_tensorflow(command, tmp_path):
    (script := tmp_path / "model.py").write_text(TENSORFLOW_MODEL)
    subprocess.run([sys.executable, script, tmp_path / "log"], check=True)
    limit = 48 << 20
    size = fit(command, tmp_path / "log", limit)
    sizes = size + max(1, size // 100) * np.arange(60)
    done = subprocess.run(
        [sys.executable, script], input="\n".join(map(str, sizes)), capture_output=True, text=True, check=True
    )
    peaks = dict(zip(sizes.tolist(), map(int, done.stdout.split()), strict=True))
    assert_fits_and_is_near_the_largest(size, peaks.__getitem__, limit)
