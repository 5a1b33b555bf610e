"""Train ResNet-18 on MNIST digits, with forward, backward and the update compiled as one call.

    oarlock run examples/resnet.py

The 5,000 digits come with oarlock. They are by Yann LeCun, Corinna Cortes and Christopher Burges.
"""

import argparse

import numpy as np
import paddle
import paddle.nn.functional as F

from oarlock.cli.demo import load_digits

BATCH_SIZE = 32


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=40)
    options = parser.parse_args()

    paddle.seed(0)
    rng = np.random.default_rng(0)
    (images, labels), _ = load_digits()
    model = paddle.vision.models.resnet18(num_classes=10)
    schedule = paddle.optimizer.lr.CosineAnnealingDecay(0.005, options.steps)
    optimizer = paddle.optimizer.Momentum(schedule, 0.9, model.parameters(), weight_decay=1e-4)

    @paddle.jit.to_static(full_graph=True)
    def step(images, labels):
        loss = F.cross_entropy(model(images.tile([1, 3, 1, 1])), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()
        return loss

    for number in range(1, options.steps + 1):
        batch = rng.choice(len(labels), BATCH_SIZE, replace=False)
        loss = step(paddle.to_tensor(images[batch]), paddle.to_tensor(labels[batch]))
        if number in (1, options.steps) or number % 10 == 0:
            print(f"step {number}: loss {float(loss):.3f}", flush=True)
    print(paddle.jit.stats(step))


if __name__ == "__main__":
    main()
