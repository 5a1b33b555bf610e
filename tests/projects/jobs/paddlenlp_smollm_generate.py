"""PaddleNLP: load SmolLM2-135M-Instruct from safetensors and continue a sentence. Argument: the model's folder."""

import os
import sys

import paddle
from common import expect
from paddlenlp.transformers import LlamaForCausalLM
from tokenizers import Tokenizer

folder = sys.argv[1]
tokenizer = Tokenizer.from_file(os.path.join(folder, "tokenizer.json"))
model = LlamaForCausalLM.from_pretrained(folder, dtype="float32", convert_from_torch=True)
model.eval()
prompt = paddle.to_tensor([tokenizer.encode("The capital of France is").ids])
mask = paddle.ones_like(prompt)
tokens = model.generate(prompt, attention_mask=mask, max_new_tokens=8, decode_strategy="greedy_search")[0].numpy()
print(repr(tokenizer.decode(tokens[0].tolist())))
expect("tokens", tokens)
