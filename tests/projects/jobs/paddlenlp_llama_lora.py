"""PaddleNLP: a tiny Llama generates with its cache (greedy, beams, sampling), then is tuned with LoRA and merged."""

import numpy as np
import paddle
from common import expect, fill
from paddlenlp.datasets import MapDataset
from paddlenlp.peft import LoRAConfig, LoRAModel
from paddlenlp.trainer import Trainer, TrainerCallback, TrainingArguments
from paddlenlp.transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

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
fill(LlamaForCausalLM(config)).save_pretrained("tiny", safe_serialization=True)
model = AutoModelForCausalLM.from_pretrained("./tiny", dtype="float32")
model.eval()
prompt = paddle.to_tensor([[1, 17, 5, 44], [1, 9, 60, 31]])
mask = paddle.ones_like(prompt)

expect(
    "greedy", model.generate(prompt, attention_mask=mask, max_new_tokens=8, decode_strategy="greedy_search")[0].numpy()
)
expect(
    "beams",
    model.generate(prompt, attention_mask=mask, max_new_tokens=4, decode_strategy="beam_search", num_beams=2)[
        0
    ].numpy(),
)
drawn = model.generate(
    prompt,
    attention_mask=mask,
    max_new_tokens=4,
    decode_strategy="sampling",
    top_k=8,
    top_p=0.9,
    repetition_penalty=1.2,
)[0]
assert drawn.shape[0] == 2 and int(drawn.max()) < 96

tuned = LoRAModel(model, LoRAConfig(target_modules=[".*q_proj.*", ".*v_proj.*"], r=4, lora_alpha=8, dtype="float32"))
tuned.mark_only_lora_as_trainable()
fill(tuned.model, only="lora_A")
tokens = np.random.RandomState(0).randint(3, 96, (6, 13)).astype("int64")
trainer = Trainer(
    model=tuned,
    args=TrainingArguments(
        output_dir="out",
        device="cpu",
        do_train=True,
        max_steps=3,
        per_device_train_batch_size=2,
        learning_rate=1e-2,
        logging_steps=1,
        disable_tqdm=True,
        report_to="none",
    ),
    train_dataset=MapDataset([{"input_ids": row[:-1], "labels": row[1:]} for row in tokens]),
)
trainer.add_callback(Watcher())
trainer.train()
expect("LoRA losses", losses)
tuned.save_pretrained("adapter")
merged = LoRAModel.from_pretrained(AutoModelForCausalLM.from_pretrained("./tiny", dtype="float32"), "adapter")
merged.eval()
merged.merge()
expect("merged logits", merged(input_ids=prompt)[0].numpy()[0, -1, :8], atol=1e-3)
