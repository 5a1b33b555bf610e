"""Train a classifier of MNIST digits as a static program: build the graph once, then feed it.

    oarlock run examples/static_training.py

The 5,000 digits come with oarlock. They are by Yann LeCun, Corinna Cortes and Christopher Burges.
"""

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import static

from oarlock.cli.demo import load_digits

BATCH_SIZE, EPOCHS = 50, 5


def main():
    paddle.enable_static()
    paddle.seed(0)
    program, startup = static.Program(), static.Program()
    with static.program_guard(program, startup):
        image, label = static.data("image", [None, 1, 28, 28]), static.data("label", [None], "int64")
        scores = static.nn.fc(F.dropout(static.nn.fc(image, 128, activation="relu"), 0.2), 10)
        loss = F.cross_entropy(scores, label)
        accuracy = (scores.argmax(1) == label).astype("float32").mean()
        test_program = program.clone(for_test=True)
        paddle.optimizer.Adam(0.003).minimize(loss)

    executor = static.Executor()
    executor.run(startup)
    (images, labels), (test_images, test_labels) = load_digits()
    rng = np.random.default_rng(0)
    for epoch in range(1, EPOCHS + 1):
        batches = rng.permutation(len(labels)).reshape(-1, BATCH_SIZE)
        losses = [executor.run(program, {"image": images[b], "label": labels[b]}, [loss])[0] for b in batches]
        print(f"epoch {epoch}: loss {np.mean(losses):.3f}")
    (result,) = executor.run(test_program, {"image": test_images, "label": test_labels}, [accuracy])
    print(f"test accuracy: {float(result):.1%}")


if __name__ == "__main__":
    main()
