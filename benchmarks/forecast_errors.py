"""The forecast's error at 2, 4 and 8 times the largest size seen, against compiling at that size. Needs JAX and optax.

python benchmarks/forecast_errors.py
"""

import gc
import tempfile

import jax
import jax.numpy as jnp
import optax

import analyzer


def floats(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def labels(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.int32)


def cross_entropy(scores, wanted):
    return optax.softmax_cross_entropy_with_integer_labels(scores, wanted).mean()


def training(loss, params, batch_of, adam=False):
    """A function from a size to the compiled training step. With Adam, the state is donated."""
    optimizer = optax.adam(0.1) if adam else optax.sgd(0.1)

    def step(params, state, batch):
        updates, state = optimizer.update(jax.grad(loss)(params, batch), state, params)
        return optax.apply_updates(params, updates), state

    jitted = jax.jit(step, donate_argnums=(0, 1) if adam else ())
    return lambda size: jitted.lower(params, jax.eval_shape(optimizer.init, params), batch_of(size)).compile()


def mlp(width, depth, adam=False):
    def loss(params, batch):
        x, y = batch
        for weights in params[:-1]:
            x = jax.nn.gelu(x @ weights)
        return cross_entropy(x @ params[-1], y)

    return training(
        loss, [floats(width, width)] * depth + [floats(width, 10)], lambda n: (floats(n, width), labels(n)), adam
    )


def clipped_mlp(width):
    def loss(params, x, y):
        return cross_entropy(jnp.tanh(x @ params[0]) @ params[1], y)

    def step(params, x, y):
        gradients = jax.vmap(jax.grad(loss), (None, 0, 0))(params, x, y)
        norms = jnp.sqrt(sum(jnp.sum(g**2, axis=(1, 2)) for g in gradients))
        return [p - jnp.tensordot(1 / jnp.maximum(norms, 1), g, 1) for p, g in zip(params, gradients, strict=True)]

    return lambda n: (
        jax.jit(step).lower([floats(width, 2 * width), floats(2 * width, 10)], floats(n, width), labels(n)).compile()
    )


def transformer(width, depth, batch=None, length=None, remat=False):
    def normal(x):
        return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)

    def block(x, layer):
        query, key, value = ((normal(x) @ weights).reshape(*x.shape[:2], 4, -1) for weights in layer[:3])
        causal = jnp.tril(jnp.ones((x.shape[1],) * 2, bool))
        attention = jax.nn.softmax(jnp.where(causal, jnp.einsum("bqhd,bkhd->bhqk", query, key), -1e9))
        x = x + jnp.einsum("bhqk,bkhd->bqhd", attention, value).reshape(x.shape) @ layer[3]
        return x + jax.nn.gelu(normal(x) @ layer[4]) @ layer[5]

    def loss(params, tokens):
        x = params[0][tokens]
        for layer in params[1]:
            x = (jax.checkpoint(block) if remat else block)(x, layer)
        return cross_entropy(x @ params[0].T, tokens)

    layer = [floats(width, width)] * 4 + [floats(width, 4 * width), floats(4 * width, width)]
    return training(loss, (floats(100, width), [layer] * depth), lambda n: labels(batch or n, length or n))


def convnet():
    def loss(params, batch):
        x, y = batch
        for kernel in params[:-1]:
            x = jax.nn.relu(
                jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
            )
        return cross_entropy(x.mean((1, 2)) @ params[-1], y)

    params = [floats(3, 3, 3, 8), floats(3, 3, 8, 16), floats(16, 10)]
    return training(loss, params, lambda n: (floats(n, 16, 16, 3), labels(n)), adam=True)


def rnn():
    def loss(params, x):
        _, states = jax.lax.scan(
            lambda h, x: (jnp.tanh(h @ params[0] + x @ params[1]),) * 2, jnp.zeros((len(x), 64)), x.swapaxes(0, 1)
        )
        return jnp.mean(states**2)

    return training(loss, [floats(64, 64), floats(24, 64)], lambda n: floats(n, 12, 24))


MODELS = {
    "MLP": (mlp(64, 4), (16, 32, 64)),
    "MLP, Adam, donated": (mlp(128, 3, adam=True), (8, 16, 24)),
    "MLP, clipped gradients": (clipped_mlp(96), (12, 17, 24)),
    "Convnet": (convnet(), (4, 8)),
    "RNN": (rnn(), (8, 16, 24)),
    "Transformer, by batch": (transformer(32, 2, length=16), (2, 3, 6)),
    "Wide transformer, by batch": (transformer(96, 1, length=4), (2, 4, 6)),
    "Transformer, by length": (transformer(32, 2, batch=2), (16, 24, 48)),
    "Wide transformer, by length": (transformer(64, 1, batch=2), (16, 32, 64)),
    "Transformer, remat, by length": (transformer(32, 3, batch=2, remat=True), (16, 32)),
}


def report_on(compile_at, sizes, **options):
    jax.clear_caches()
    gc.collect()
    compiled = [compile_at(size) for size in sizes]
    with tempfile.TemporaryDirectory() as folder:
        with analyzer.record("jax", folder):
            del compiled
        return analyzer.analyze(folder, function="step", **options).to_dict()["forecast"][0]


def main():
    print("| Model | Sizes seen | 2x | 4x | 8x | Truth in range |\n|---|---|---|---|---|---|")
    for name, (compile_at, sizes) in MODELS.items():
        wanted = [factor * max(sizes) for factor in (2, 4, 8)]
        points = report_on(compile_at, sizes, predict=wanted)["points"]
        true = {seen["size"]: seen["peak_bytes"] for seen in report_on(compile_at, wanted)["seen"]}
        errors = " | ".join(f"{point['peak_bytes'] / true[point['size']] - 1:+.1%}" for point in points)
        inside = sum(point["low_bytes"] <= true[point["size"]] <= point["high_bytes"] for point in points)
        print(f"| {name} | {', '.join(map(str, sizes))} | {errors} | {inside} of 3 |", flush=True)


if __name__ == "__main__":
    main()
