"""PaddleNLP: train a nano-sized ERNIE on batches padded to their longest text, as its collator does.

The argument `to_static` converts the model.
"""

import sys

import numpy as np
import paddle
from common import expect, fill
from paddlenlp.transformers import ErnieConfig, ErnieForSequenceClassification

config = ErnieConfig(
    vocab_size=1000,
    hidden_size=312,
    num_hidden_layers=4,
    num_attention_heads=12,
    intermediate_size=1248,
    hidden_dropout_prob=0.0,
    attention_probs_dropout_prob=0.0,
    num_labels=2,
)
model = fill(ErnieForSequenceClassification(config), 0.02)
optimizer = paddle.optimizer.AdamW(1e-5, parameters=model.parameters())
if "to_static" in sys.argv:
    model = paddle.jit.to_static(model)
random, losses = np.random.RandomState(0), []
for length in [20, 27, 23, 31, 18, 25, 25, 25, 25, 25]:
    loss = model(paddle.to_tensor(random.randint(1, 1000, (4, length))), labels=paddle.to_tensor([0, 1, 1, 0]))[0]
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    losses.append(float(loss))
expect("losses", losses)
