"""Train LeNet on MNIST digits with the high-level API.

    oarlock run examples/mnist.py

The 5,000 digits come with oarlock. They are by Yann LeCun, Corinna Cortes and Christopher Burges.
"""

import argparse

import paddle

from oarlock.cli.demo import load_digits


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()

    paddle.seed(0)
    training, held_out = (paddle.io.TensorDataset([paddle.to_tensor(a) for a in part]) for part in load_digits())
    model = paddle.Model(paddle.jit.to_static(paddle.vision.models.LeNet()))
    optimizer = paddle.optimizer.Adam(0.002, parameters=model.parameters())
    model.prepare(optimizer, paddle.nn.CrossEntropyLoss(), paddle.metric.Accuracy())
    model.fit(training, batch_size=50, epochs=options.epochs, verbose=1)
    print(f"test accuracy: {model.evaluate(held_out, batch_size=250, verbose=0)['acc']:.1%}")


if __name__ == "__main__":
    main()
