"""PaddleNLP: fine-tune a tiny ERNIE with Trainer on texts of many lengths, evaluate, save, reload, export, predict."""

import numpy as np
import paddle
from common import expect, fill
from paddlenlp.data import DataCollatorWithPadding
from paddlenlp.datasets import MapDataset
from paddlenlp.trainer import Trainer, TrainerCallback, TrainingArguments
from paddlenlp.transformers import (
    AutoModelForSequenceClassification,
    ErnieConfig,
    ErnieForSequenceClassification,
    ErnieTokenizer,
    export_model,
)

words = [f"w{i}" for i in range(60)]
with open("vocab.txt", "w") as file:
    file.write("\n".join(["[PAD]", "[CLS]", "[SEP]", "[MASK]", "[UNK]", *words]) + "\n")
tokenizer = ErnieTokenizer("vocab.txt")
random = np.random.RandomState(0)
rows = [{**tokenizer(" ".join(random.choice(words, random.randint(3, 40)))), "labels": i % 2} for i in range(32)]

config = ErnieConfig(
    vocab_size=65,
    hidden_size=64,
    num_hidden_layers=2,
    num_attention_heads=4,
    intermediate_size=128,
    max_position_embeddings=64,
    hidden_dropout_prob=0.0,
    attention_probs_dropout_prob=0.0,
    num_labels=2,
)
model = fill(ErnieForSequenceClassification(config))
losses = []


class Watcher(TrainerCallback):
    def on_log(self, *args, logs=None, **kwargs):
        losses.extend([logs["loss"]] if "loss" in logs else [])


trainer = Trainer(
    model=model,
    args=TrainingArguments(
        output_dir="out",
        device="cpu",
        do_train=True,
        max_steps=8,
        per_device_train_batch_size=4,
        per_device_eval_batch_size=8,
        learning_rate=1e-3,
        warmup_steps=1,
        weight_decay=0.01,
        logging_steps=1,
        save_steps=4,
        disable_tqdm=True,
        report_to="none",
    ),
    data_collator=DataCollatorWithPadding(tokenizer),
    train_dataset=MapDataset(rows),
    eval_dataset=MapDataset(rows[:16]),
    tokenizer=tokenizer,
    compute_metrics=lambda p: {"accuracy": float((p.predictions.argmax(-1) == p.label_ids).mean())},
    callbacks=[Watcher()],
)
trainer.train()
expect("losses", losses)
metrics = trainer.evaluate()
expect("evaluation", [metrics["eval_loss"], metrics["eval_accuracy"]])
trainer.train(resume_from_checkpoint="out/checkpoint-4")
expect("evaluation after resuming", trainer.evaluate()["eval_loss"])
trainer.save_model("final")

again = AutoModelForSequenceClassification.from_pretrained("./final")
again.eval()
ids = np.int64([rows[0]["input_ids"]])
logits = again(paddle.to_tensor(ids)).numpy()
expect("logits", logits, atol=1e-4)

export_model(again, [paddle.static.InputSpec([None, None], "int64", name="input_ids")], "exported")
predictor = paddle.inference.create_predictor(
    paddle.inference.Config("exported/model.json", "exported/model.pdiparams")
)
predictor.get_input_handle("input_ids").copy_from_cpu(ids)
predictor.run()
np.testing.assert_allclose(
    predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu(), logits, atol=1e-4
)
