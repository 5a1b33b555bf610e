"""Learn word vectors from Python's own help text, by skip-gram with negative sampling.

oarlock run examples/word2vec.py
"""

import argparse
import re
from collections import Counter
from pydoc_data.topics import topics

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn

BATCH_SIZE, WORDS, WIDTH, NEGATIVES = 512, 1000, 32, 5
WINDOW = [-2, -1, 1, 2]


class SkipGram(nn.Layer):
    def __init__(self):
        super().__init__()
        self.centre, self.context = nn.Embedding(WORDS, WIDTH), nn.Embedding(WORDS, WIDTH)

    def forward(self, centres, candidates):
        """The loss of telling each row's first candidate, a true neighbour, from the random others."""
        scores = (self.centre(centres).unsqueeze(1) * self.context(candidates)).sum(-1)
        return -(F.log_sigmoid(scores[:, 0]) + F.log_sigmoid(-scores[:, 1:]).sum(1)).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=1000)
    options = parser.parse_args()

    paddle.seed(0)
    rng = np.random.default_rng(0)
    words = re.findall("[a-z]+", " ".join(topics.values()).lower())
    vocabulary = [word for word, _ in Counter(words).most_common(WORDS)]
    ids = {word: position for position, word in enumerate(vocabulary)}
    text = np.array([ids[word] for word in words if word in ids])
    model = paddle.jit.to_static(SkipGram())
    optimizer = paddle.optimizer.Adam(0.01, parameters=model.parameters())

    for number in range(1, options.steps + 1):
        places = rng.integers(max(WINDOW), len(text) - max(WINDOW), BATCH_SIZE)
        neighbours = text[places + rng.choice(WINDOW, BATCH_SIZE)]
        candidates = np.column_stack([neighbours, rng.choice(text, (BATCH_SIZE, NEGATIVES))])
        loss = model(paddle.to_tensor(text[places]), paddle.to_tensor(candidates))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        if number in (1, options.steps) or number % 250 == 0:
            print(f"step {number}: loss {float(loss):.3f}", flush=True)

    vectors = F.normalize(model.centre.weight)
    for word in ("integer", "raised", "tuple"):
        _, nearest = (vectors @ vectors[ids[word]]).topk(6)
        print(f"near {word}:", *(vocabulary[position] for position in nearest.tolist()[1:]))


if __name__ == "__main__":
    main()
