"""PaddleFormers: a tiny Llama generates with its cache, then is tuned with LoRA through Trainer."""

import numpy as np
import paddle
from common import expect, fill
from paddleformers.peft import LoRAConfig, LoRAModel
from paddleformers.trainer import Trainer, TrainerCallback, TrainingArguments
from paddleformers.transformers import LlamaConfig, LlamaForCausalLM

losses = []


class Watcher(TrainerCallback):
    def on_log(self, *args, logs=None, **kwargs):
        losses.extend([logs["loss"]] if "loss" in logs else [])


config = LlamaConfig(
    vocab_size=96,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
)
config.fuse_rms_norm = False  # Paddle has that kernel only for GPUs
model = fill(LlamaForCausalLM(config))
model.eval()
prompt = paddle.to_tensor([[1, 17, 5, 44], [1, 9, 60, 31]])
mask = paddle.ones_like(prompt)
expect(
    "greedy", model.generate(prompt, attention_mask=mask, max_new_tokens=8, decode_strategy="greedy_search")[0].numpy()
)

tuned = LoRAModel(model, LoRAConfig(target_modules=[".*q.*_proj.*", ".*o_proj.*"], r=4, lora_alpha=8, dtype="float32"))
tuned.mark_only_lora_as_trainable()
fill(tuned.model, only="lora_A")
tokens = np.random.RandomState(0).randint(3, 96, (6, 13)).astype("int64")


class Rows(paddle.io.Dataset):
    def __len__(self):
        return len(tokens)

    def __getitem__(self, i):
        return {"input_ids": tokens[i, :-1], "labels": tokens[i, 1:]}


arguments = TrainingArguments(
    output_dir="out",
    device="cpu",
    do_train=True,
    max_steps=3,
    per_device_train_batch_size=6,  # all rows, so that the order of shuffling does not matter
    learning_rate=1e-2,
    logging_steps=1,
    save_strategy="no",
    amp_master_grad=False,
    disable_tqdm=True,
    report_to="none",
)
trainer = Trainer(model=tuned, args=arguments, train_dataset=Rows())
trainer.add_callback(Watcher())
trainer.train()
expect("LoRA losses", losses)
