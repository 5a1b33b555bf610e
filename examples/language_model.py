"""Train an LSTM to predict the next character of Python's own help text, then let it write.

oarlock run examples/language_model.py --steps 2000
"""

import argparse
from pydoc_data.topics import topics

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn

BATCH_SIZE, LENGTH, WIDTH = 32, 24, 128


class LanguageModel(nn.Layer):
    def __init__(self, letters):
        super().__init__()
        self.embedding = nn.Embedding(letters, WIDTH)
        self.lstm = nn.LSTM(WIDTH, WIDTH)
        self.output = nn.Linear(WIDTH, letters)

    def forward(self, tokens, state=None):
        hidden, state = self.lstm(self.embedding(tokens), state)
        return self.output(hidden), state


@paddle.no_grad()
def write(model, prompt, count):
    tokens, state, written = paddle.to_tensor([prompt]), None, list(prompt)
    for _ in range(count):
        scores, state = model(tokens, state)
        tokens = paddle.multinomial(F.softmax(scores[:, -1] / 0.6))
        written.append(tokens.item())
    return written


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()

    paddle.seed(0)
    rng = np.random.default_rng(0)
    letters, text = np.unique(list(" ".join(" ".join(topics.values()).split())), return_inverse=True)
    model = LanguageModel(len(letters))
    optimizer = paddle.optimizer.Adam(0.01, parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1.0))

    @paddle.jit.to_static(full_graph=True)
    def step(passages):
        scores, _ = model(passages[:, :-1])
        loss = F.cross_entropy(scores, passages[:, 1:])
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    for number in range(1, options.steps + 1):
        starts = rng.integers(len(text) - LENGTH, size=(BATCH_SIZE, 1))
        loss = step(paddle.to_tensor(text[starts + np.arange(LENGTH + 1)]))
        if number in (1, options.steps) or number % 50 == 0:
            print(f"step {number}: loss {float(loss):.3f}", flush=True)
    print("".join(letters[write(model, letters.searchsorted(list("The ")).tolist(), 100)]))


if __name__ == "__main__":
    main()
