"""Train a small ResNet on Fashion-MNIST through DataLoader and Model.fit.

    sudo apt-get install dataset-fashion-mnist
    oarlock run examples/fashion_mnist.py

This is an ordinary Paddle script. The data is by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.io import DataLoader, Dataset

IMAGES_HEADER, LABELS_HEADER = 16, 8
MEAN, DEVIATION = 73.0, 90.0


class FashionMNIST(Dataset):
    def __init__(self, folder, part):
        def read(name, header):
            return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

        self.images = read(f"{part}-images-idx3-ubyte.gz", IMAGES_HEADER).reshape(-1, 1, 28, 28)
        self.labels = read(f"{part}-labels-idx1-ubyte.gz", LABELS_HEADER).reshape(-1, 1).astype("int64")

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return (self.images[index].astype("float32") - MEAN) / DEVIATION, self.labels[index]


def convolution(inputs, outputs, kernel=3, stride=1):
    return nn.Sequential(
        nn.Conv2D(inputs, outputs, kernel, stride, kernel // 2, bias_attr=False), nn.BatchNorm2D(outputs)
    )


class Block(nn.Layer):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.body = nn.Sequential(convolution(inputs, outputs, stride=stride), nn.ReLU(), convolution(outputs, outputs))
        self.shortcut = convolution(inputs, outputs, 1, stride) if (inputs, stride) != (outputs, 1) else nn.Identity()

    def forward(self, x):
        return F.relu(self.body(x) + self.shortcut(x))


def small_resnet():
    blocks = [Block(16, 16, 1), Block(16, 32, 2), Block(32, 64, 2)]
    return nn.Sequential(
        convolution(1, 16), nn.ReLU(), *blocks, nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(64, 10)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    if not (options.data / "train-images-idx3-ubyte.gz").is_file():
        parser.error(f"{options.data} does not hold Fashion-MNIST; install dataset-fashion-mnist, or give --data")

    paddle.seed(0)
    np.random.seed(0)
    train, test = FashionMNIST(options.data, "train"), FashionMNIST(options.data, "t10k")
    loader = DataLoader(train, batch_size=64, shuffle=True, drop_last=True, num_workers=options.workers)
    model = paddle.Model(paddle.jit.to_static(small_resnet(), full_graph=True))
    schedule = paddle.optimizer.lr.OneCycleLR(0.1, options.epochs * len(loader), phase_pct=0.2)
    optimizer = paddle.optimizer.Momentum(schedule, 0.9, model.parameters(), use_nesterov=True, weight_decay=5e-4)
    model.prepare(optimizer, nn.CrossEntropyLoss(), paddle.metric.Accuracy())
    model.fit(loader, epochs=options.epochs, verbose=1)
    print(f"test accuracy: {model.evaluate(test, batch_size=250, verbose=0)['acc']:.1%}")


if __name__ == "__main__":
    main()
