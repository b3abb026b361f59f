"""GraphMemory against TensorFlow. With `-s`, it prints the distances that docs/graph-memory.md gives."""

import numpy as np
import pytest
import tensorflow as tf

from analyzer.grappler import GraphMemory
from analyzer.grappler.ordering import dependency_order
from analyzer.grappler.shapes.propagate import propagate
from analyzer.parsers.messages import read_graph
from fixtures.graphs import models, record

v1 = tf.compat.v1


def assorted_ops():
    """The ops that the training models leave out, with their gradients."""
    x = v1.placeholder(tf.float32, [None, 6, 8, 4])
    batch, table = tf.shape(x)[0], tf.Variable(tf.ones([9, 4]))
    kernel, ids = tf.ones([3, 3, 4, 2]), tf.zeros([batch, 2], tf.int32)
    results = [
        tf.nn.conv2d(x, kernel, 2, [[0, 0], [1, 2], [0, 3], [0, 0]]),
        tf.nn.atrous_conv2d(x, kernel, 2, "SAME"),
        tf.nn.conv3d(x[:, None], kernel[None], [1, 1, 2, 1, 1], "SAME"),
        tf.nn.conv2d_transpose(x, tf.ones([3, 3, 5, 4]), [batch, 12, 16, 5], 2),
        tf.image.resize(x, [9, 5]),
        tf.image.resize(x, [9, 5], "nearest"),
        tf.nn.lrn(tf.nn.leaky_relu(x)),
        tf.nn.softmax_cross_entropy_with_logits(x, x),
        tf.nn.log_softmax(x, axis=1),
        tf.nn.l2_loss(x),
        tf.stack(tf.unstack(x, axis=2), axis=-1),
        tf.concat(tf.split(x, [1, -1, 2], axis=1)[1:], axis=1),
        tf.slice(x, [0, 1, 2, 0], [-1, 3, -1, 2]),
        x[::-2, ..., None, 1:],
        tf.tile(x, [2, 1, 3, 1]),
        tf.squeeze(tf.reduce_sum(x, [1, -1], keepdims=True), [1]),
        tf.reduce_prod(x, 2),
        tf.cumsum(tf.reverse(x, [1])),
        tf.pad(x, [[0, 0], [1, 1], [2, 0], [0, 0]], "REFLECT"),
        tf.where(x > 0, x, 0.0),
        tf.clip_by_value(tf.maximum(x, tf.ones([4])), 0, 2),
        tf.broadcast_to(x[:, :1], tf.shape(x)),
        tf.einsum("...ij,...kj->...ik", x, x),
        tf.tensordot(x, tf.ones([8, 3]), [[2], [0]]),
        tf.gather(x, [0, 2], axis=2),
        tf.gather(x, ids, batch_dims=1),
        tf.gather_nd(x, ids),
        tf.nn.embedding_lookup(table, ids),
        tf.math.unsorted_segment_sum(x, ids[:, 0], 3),
        tf.one_hot(tf.argmax(x, 1), 5, axis=1),
        tf.cast(tf.cast(x, tf.float16), tf.float64),
        tf.random.stateless_normal([batch, 3], [1, 2], alg="philox"),
    ]
    tf.nn.conv2d(x, kernel, 1, "VALID", dilations=2)  # Its gradient does not run on a CPU.
    tf.math.top_k(x, 2)
    tf.range(1, batch * 3, 2)
    return tf.gradients([tf.reduce_mean(result) for result in results], [x, table])


@pytest.mark.parametrize("add_shapes", [False, True], ids=["propagated", "declared"])
@pytest.mark.parametrize("function", [*models.TRAINING.values(), assorted_ops], ids=lambda function: function.__name__)
def test_static_shapes_and_types_are_those_of_a_real_run(function, add_shapes):
    graph, _ = models.build(function)
    real = models.real_shapes(graph, 11)
    outputs = propagate(dependency_order(read_graph(graph.as_graph_def(add_shapes=add_shapes)).nodes), 11).outputs
    wrong = {
        name: (outputs[name], tensors)
        for name, tensors in real.items()
        if [tensor[:2] for tensor in outputs[name] or ()] != [(dtype, tuple(shape)) for dtype, shape in tensors]
    }
    assert not wrong


@pytest.mark.parametrize("name", [*models.VIRTUAL, *models.TRAINING])
def test_a_newly_simulated_step_gives_tensorflows_peaks(name):
    graph, fetch = models.build((models.VIRTUAL | models.TRAINING)[name])
    step_stats, peaks = record.simulate(graph, fetch)
    memory = GraphMemory(graph.as_graph_def())
    memory.infer_from_trace(step_stats)
    assert {device: memory.peak_memory_usage(device).used_memory for device in memory.devices} == peaks
    pruned = GraphMemory(v1.graph_util.extract_sub_graph(graph.as_graph_def(), [fetch.name.partition(":")[0]]))
    for label, static in (("whole", memory), ("pruned", pruned)):
        static.infer_statically(["/CPU:0", "/GPU:0"])
        print(f"\n{name}: TensorFlow {max(peaks.values())}, {label} graph {static.worst_case_memory_usage()}")


def test_a_dynamic_inference_runs_one_real_step_and_sees_its_tensors():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 512], name="x")
        steps = tf.Variable(0)
        wide = tf.tile(x, [1, 4], name="wide")
        fetches = [tf.transpose(wide, name="turned"), steps.assign_add(1)]
    memory = GraphMemory()
    with models.start_session(graph) as session:
        memory.infer_dynamically(session, fetches, {x: np.ones([256, 512], np.float32)})
        assert session.run(steps) == 1
    live = {tensor.node: tensor.memory_used for tensor in memory.peak_memory_usage("CPU:0").live_tensors}
    assert min(live["wide"], live["turned"]) >= 256 * 2048 * 4
    assert sum(live.values()) == memory.worst_case_memory_usage()


@pytest.mark.parametrize("batch_size", [32, 1024])
@pytest.mark.parametrize("name", models.TRAINING)
def test_scratch_aside_the_estimate_is_of_the_order_of_the_allocators_peak(name, batch_size):
    graph, step = models.build(models.TRAINING[name])
    feeds = models.feeds(graph, batch_size)
    before_bytes = tf.config.experimental.get_memory_info("CPU:0")["current"]
    with models.start_session(graph) as session:
        session.run(step, feeds)
        tf.config.experimental.reset_memory_stats("CPU:0")
        session.run(step, feeds)
        real_bytes = tf.config.experimental.get_memory_info("CPU:0")["peak"] - before_bytes
    memory = GraphMemory(graph.as_graph_def())
    memory.infer_statically(batch_size=batch_size)
    print(f"\n{name} at {batch_size}: allocator {real_bytes}, static {memory.worst_case_memory_usage()}")
    assert memory.worst_case_memory_usage() < real_bytes * 4
    if name != "convnet":  # Convolutions take scratch that no graph shows.
        assert memory.worst_case_memory_usage() > real_bytes / 4


def test_a_real_while_loop_is_scheduled_and_flagged():
    v1.disable_control_flow_v2()
    try:
        graph, _ = models.build(
            lambda: tf.while_loop(lambda i, x: i < 9, lambda i, x: (i + 1, x @ x), (0, tf.ones([8, 8])))
        )
    finally:
        v1.enable_control_flow_v2()
    memory = GraphMemory(graph.as_graph_def())
    with pytest.warns(UserWarning, match="while loops"):
        memory.infer_statically()
    assert memory.unknown_ops == ()
    assert memory.worst_case_memory_usage() >= 2 * 256
