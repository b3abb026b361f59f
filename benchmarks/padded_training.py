"""A JAX loop with Poisson batches, run unpadded, padded to powers of two, and on our plan. Needs JAX.

python benchmarks/padded_training.py
"""

import tempfile
import time

import jax
import jax.numpy as jnp
import numpy as np

import analyzer

DATASET_SIZE, SAMPLING_RATE = 50_000, 0.0007
RECORDED_STEPS, TOTAL_STEPS = 400, 4000
FEATURES, WIDTH = 128, 256


def fresh_step():
    def loss(params, x):
        return jnp.sum(jnp.tanh(jnp.tanh(x @ params[0]) @ params[1]) ** 2)

    def private_step(params, x, mask):
        gradients = jax.vmap(jax.grad(loss), (None, 0))(params, x)
        norms = jnp.sqrt(sum(jnp.sum(g**2, axis=(1, 2)) for g in gradients))
        scale = mask / jnp.maximum(norms, 1)
        return [p - 1e-3 * jnp.tensordot(scale, g, 1) for p, g in zip(params, gradients, strict=True)]

    return jax.jit(private_step)


def train(sizes, padded):
    step = fresh_step()
    params = jax.device_put([np.full((FEATURES, WIDTH), 0.01, np.float32), np.full((WIDTH, 32), 0.01, np.float32)])
    data = np.ones((max(padded), FEATURES), np.float32)
    began = time.perf_counter()
    for size, physical in zip(sizes, padded, strict=True):
        params = jax.block_until_ready(step(params, data[:physical], np.arange(physical) < size))
    return time.perf_counter() - began


def main():
    sizes = np.random.default_rng(0).binomial(DATASET_SIZE, SAMPLING_RATE, TOTAL_STEPS)
    with tempfile.TemporaryDirectory() as folder:
        with analyzer.record("jax", folder):
            train(sizes[:RECORDED_STEPS], sizes[:RECORDED_STEPS])
        report = analyzer.analyze(folder, objective="time", total_steps=TOTAL_STEPS).to_dict()
    (plan,) = report["padding"]
    if plan["time"] is None:
        raise SystemExit(next(n["message"] for n in report["notices"] if n["code"] == "timing_unusable"))
    terms, compile_seconds = plan["time"]["step_seconds"], plan["time"]["compile_seconds"]
    # The short recording has not seen the largest batch, so the plan's last size is raised to hold it.
    chosen = np.array([*plan["sizes"][:-1], max(plan["sizes"][-1], sizes.max())])
    ways = {
        "Unpadded": sizes,
        "Powers of two": 2 ** np.ceil(np.log2(sizes)).astype(int),
        f"Our plan ({', '.join(map(str, chosen))})": chosen[np.searchsorted(chosen, sizes)],
    }
    print(f"Fit: R squared {plan['time']['r_squared']:.2f}, {compile_seconds:.2f} s a compilation")
    print(
        "| Sizes | Compilations | Padding | Predicted: s | Measured: s | Against our plan |\n|---|---|---|---|---|---|"
    )
    measured = {name: train(sizes, padded) for name, padded in ways.items()}
    for name, padded in ways.items():
        count = len(set(padded.tolist()))
        running = np.sum(terms["fixed"] + terms["per_unit"] * padded + terms["per_square"] * padded**2)
        print(
            f"| {name} | {count} | {padded.sum() / sizes.sum() - 1:.1%} | {count * compile_seconds + running:.1f} | "
            f"{measured[name]:.1f} | {measured[name] / list(measured.values())[-1]:.2f} |"
        )


if __name__ == "__main__":
    main()
