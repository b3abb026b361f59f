"""Deploy each export in its framework, record again, and find what the plan predicted."""

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf

import analyzer

SIZES = np.random.default_rng(5).binomial(60, 0.3, 60).tolist()


def deployed(code):
    names = {}
    exec(code, names)
    return names


def only_plan(recorder):
    (plan,) = analyzer.analyze(recorder.path, compilations=3).to_dict()["padding"]
    return plan


def test_jax(tmp_path):
    def run(folder, prepare):
        def masked_step(x, mask):
            return jnp.sum(jnp.tanh(x).sum(axis=1) * mask)

        step = jax.jit(masked_step)
        with analyzer.record("jax", tmp_path / folder) as recorder:
            results = []
            for size in SIZES:
                with recorder.step(size):
                    results.append(float(step(*prepare(np.ones((size, 8), np.float32)))))
        return recorder, results

    before, expected = run("before", lambda x: (x, np.ones(len(x), bool)))
    plan = only_plan(before)
    after, results = run("after", deployed(plan["exports"]["jax"])["pad_batch"])
    report = after.report.to_dict()
    assert before.report.to_dict()["compilations"]["count"] == len(set(SIZES))
    assert (report["compilations"]["count"], report["batches"][0]["wasted"]) == (3, plan["wasted"])
    np.testing.assert_allclose(results, expected, rtol=1e-5)


def test_tf_data(tmp_path):
    plan = analyzer.plan_padding(SIZES, 3)
    examples = tf.data.Dataset.from_tensor_slices(SIZES).map(lambda length: tf.ones([length]))
    data = deployed(plan.export("tf-data"))["bucket"](examples, lambda x: tf.shape(x)[0], 1)

    @tf.function(jit_compile=True, input_signature=[tf.TensorSpec([None, None])])
    def step(x):
        return tf.reduce_sum(tf.tanh(x))

    with analyzer.record("tensorflow", tmp_path) as recorder:
        for x in data:
            step(x)
    report = recorder.report.to_dict()
    (lengths,) = [series["sizes"] for series in report["batches"] if series["axis"] == "sequence"]
    assert (report["compilations"]["count"], sum(lengths) - sum(SIZES)) == (3, plan.wasted)


def test_in_graph_batching(tmp_path):
    def serve(folder, model):
        model(tf.ones([1, 4]))
        with analyzer.record("tensorflow", tmp_path / folder) as recorder:
            for size in SIZES:  # One request at a time, so both runs form the same batches.
                model(tf.ones([size, 4]))
        return recorder

    def double(x):
        return 2 * x

    before = serve("before", tf.nondifferentiable_batch_function(1, 32, 1000, allowed_batch_sizes=[16, 32])(double))
    plan = only_plan(before)
    after = serve("after", deployed(plan["exports"]["tf-batch-op"])["batched"](double))
    (was,), (now,) = (recorder.report.to_dict()["batches"] for recorder in (before, after))
    assert was["sizes"] == now["sizes"] == SIZES
    assert (sorted(set(now["padded_sizes"])), now["wasted"]) == (plan["sizes"], plan["wasted"])
    assert now["wasted"] < was["wasted"]
