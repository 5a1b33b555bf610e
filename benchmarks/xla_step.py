"""A training step through the XLA back end, against the same step written in JAX, on the same device.

    python benchmarks/xla_step.py [--device gpu]

Both compile forward, backward and Adam's update as one computation. It prints Markdown for docs/scaling-out.md.
"""

import argparse
import statistics
import time

import jax
import jax.numpy as jnp
import numpy as np

import oarlock as paddle
from oarlock.compiler.backends.xla.discovery import jax_device
from oarlock.nn import functional as F

RATE, ROUNDS = 1e-4, 5
WIDTH, HEADS, LENGTH, WORDS = 128, 4, 64, 1000
rng = np.random.default_rng(0)


def normal(*shape, fan_in=1):
    return (rng.standard_normal(shape) / np.sqrt(fan_in)).astype("float32")


def dense(inputs, outputs):
    return [normal(inputs, outputs, fan_in=inputs), np.zeros(outputs, "float32")]


def norm():
    return [np.ones(WIDTH, "float32"), np.zeros(WIDTH, "float32")]


def jax_linear(x, weight, bias):
    return x @ weight + bias


def jax_cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


class Mnist:
    """Two 5x5 convolutions with pooling, on 64 images. JAX has them channels-last, as it prefers."""

    def __init__(self):
        self.weights = [normal(20, 1, 5, 5, fan_in=25), normal(50, 20, 5, 5, fan_in=500), dense(800, 10)]
        self.batch = [normal(64, 1, 28, 28), rng.integers(0, 10, 64)]
        self.jax_weights = [*(kernel.transpose(2, 3, 1, 0) for kernel in self.weights[:2]), self.weights[2]]
        self.jax_batch = [self.batch[0].transpose(0, 2, 3, 1), self.batch[1]]

    def loss(self, weights, x, labels):
        for kernel in weights[:2]:
            x = F.max_pool2d(F.relu(F.conv2d(x, kernel)), 2)
        return F.cross_entropy(F.linear(x.flatten(1), *weights[2]), labels)

    def jax_loss(self, weights, x, labels):
        for kernel in weights[:2]:
            x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC"))
            x = jax.lax.reduce_window(jax.nn.relu(x), -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return jax_cross_entropy(jax_linear(x.transpose(0, 3, 1, 2).reshape(len(x), -1), *weights[2]), labels)


class Transformer:
    """Two encoder layers on 16 sequences."""

    def __init__(self):
        def layer():
            attention = [norm(), dense(WIDTH, 3 * WIDTH), dense(WIDTH, WIDTH)]
            return [*attention, norm(), dense(WIDTH, 4 * WIDTH), dense(4 * WIDTH, WIDTH)]

        self.weights = self.jax_weights = [normal(WORDS, WIDTH), [layer(), layer()], dense(WIDTH, WORDS)]
        self.batch = self.jax_batch = [rng.integers(0, WORDS, (16, LENGTH)), rng.integers(0, WORDS, 16 * LENGTH)]

    def loss(self, weights, tokens, labels):
        x = F.embedding(tokens, weights[0])
        for first_norm, project, mix, second_norm, up, down in weights[1]:
            parts = paddle.split(F.linear(F.layer_norm(x, WIDTH, *first_norm), *project), 3, axis=-1)
            q, k, v = [part.reshape([-1, LENGTH, HEADS, WIDTH // HEADS]) for part in parts]
            x = x + F.linear(F.scaled_dot_product_attention(q, k, v).reshape(x.shape), *mix)
            x = x + F.linear(F.gelu(F.linear(F.layer_norm(x, WIDTH, *second_norm), *up)), *down)
        return F.cross_entropy(F.linear(x.reshape([-1, WIDTH]), *weights[2]), labels)

    def jax_loss(self, weights, tokens, labels):
        def layer_norm(x, gain, bias):
            return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * gain + bias

        x = weights[0][tokens]
        for first_norm, project, mix, second_norm, up, down in weights[1]:
            parts = jnp.split(jax_linear(layer_norm(x, *first_norm), *project), 3, -1)
            q, k, v = [part.reshape(-1, LENGTH, HEADS, WIDTH // HEADS) for part in parts]
            x = x + jax_linear(jax.nn.dot_product_attention(q, k, v).reshape(x.shape), *mix)
            x = x + jax_linear(jax.nn.gelu(jax_linear(layer_norm(x, *second_norm), *up), approximate=False), *down)
        return jax_cross_entropy(jax_linear(x.reshape(-1, WIDTH), *weights[2]), labels)


def our_step(workload):
    weights = jax.tree.map(lambda array: paddle.nn.Parameter(paddle.to_tensor(array)), workload.weights)
    optimizer = paddle.optimizer.Adam(RATE, parameters=jax.tree.leaves(weights))
    batch = [paddle.to_tensor(array) for array in workload.batch]

    @paddle.jit.to_static(full_graph=True)
    def update(inputs, labels):
        loss = workload.loss(weights, inputs, labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)
        return loss

    return lambda: float(update(*batch))


def jax_step(workload, device):
    def update(state, batch):
        weights, first, second, count = state
        loss, grads = jax.value_and_grad(workload.jax_loss)(weights, *batch)
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, grads)
        second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, grads)
        a, b = 1 / (1 - 0.9**count), 1 / (1 - 0.999**count)
        weights = jax.tree.map(lambda w, m, v: w - RATE * a * m / (jnp.sqrt(b * v) + 1e-8), weights, first, second)
        return (weights, first, second, count + 1), loss

    moments = [jax.tree.map(np.zeros_like, workload.jax_weights) for _ in range(2)]
    state, batch = jax.device_put(((workload.jax_weights, *moments, np.float32(1)), workload.jax_batch), device)
    compiled = jax.jit(update, donate_argnums=0)

    def step():
        nonlocal state
        state, loss = compiled(state, batch)
        return float(loss)

    return step


def seconds(step):
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="xla:cpu")
    parser.add_argument("--steps", type=int, default=20, help=f"in each of {ROUNDS} alternating rounds")
    options = parser.parse_args()
    device = jax_device(paddle.set_device(options.device).name)
    paddle.set_flags({"FLAGS_cudnn_allow_tf32": False})
    jax.config.update("jax_default_matmul_precision", "highest")
    print(f"| Workload | oarlock on `{options.device}` | JAX {jax.__version__} | Ratio |\n|---|---|---|---|")
    for workload in (Mnist(), Transformer()):
        steps, times = [our_step(workload), jax_step(workload, device)], [[], []]
        np.testing.assert_allclose(*[[step() for _ in range(3)] for step in steps], rtol=1e-3)
        for _ in range(ROUNDS):
            for step, taken in zip(steps, times):
                taken += [seconds(step) for _ in range(options.steps)]
        ours, theirs = (statistics.median(taken) * 1e3 for taken in times)
        print(f"| {type(workload).__name__.lower()} | {ours:.1f} ms | {theirs:.1f} ms | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
