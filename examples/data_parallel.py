"""Train a small CNN on several ranks, each step compiled together with its all-reduce.

    oarlock run --nproc 2 examples/data_parallel.py

This is an ordinary Paddle script, but for the MNIST digits, which come with oarlock.
"""

import argparse

import paddle
import paddle.distributed as dist
import paddle.nn.functional as F
from paddle import nn
from paddle.io import DataLoader, DistributedBatchSampler

from oarlock.cli.demo import load_digits

BATCH_SIZE = 64


def stage(inputs, outputs):
    convolution = nn.Conv2D(inputs, outputs, 3, padding=1, bias_attr=False)
    return nn.Sequential(convolution, nn.SyncBatchNorm(outputs), nn.ReLU(), nn.MaxPool2D(2))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--save", metavar="FILE", help="where to write the weights")
    options = parser.parse_args()

    dist.init_parallel_env()
    training, held_out = load_digits()
    samples = list(zip(*training))
    sampler = DistributedBatchSampler(samples, BATCH_SIZE // dist.get_world_size(), shuffle=True, drop_last=True)
    loader = DataLoader(samples, batch_sampler=sampler)
    model = paddle.DataParallel(nn.Sequential(stage(1, 16), stage(16, 32), nn.Flatten(), nn.Linear(32 * 7 * 7, 10)))
    optimizer = paddle.optimizer.Adam(0.002, parameters=model.parameters())

    @paddle.jit.to_static
    def step(images, labels):
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    for epoch in range(options.epochs):
        loss = paddle.stack([step(images, labels) for images, labels in loader]).mean()
        dist.all_reduce(loss, dist.ReduceOp.AVG)
        if dist.get_rank() == 0:
            print(f"epoch {epoch + 1}: loss {float(loss):.3f}", flush=True)

    if dist.get_rank() == 0:
        model.eval()
        images, labels = map(paddle.to_tensor, held_out)
        print(f"accuracy on held-out digits: {float((model(images).argmax(1) == labels).astype('float32').mean()):.1%}")
        if options.save:
            paddle.save(model.state_dict(), options.save)


if __name__ == "__main__":
    main()
