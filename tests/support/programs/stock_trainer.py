"""Transformers' Trainer as its own examples use it: evaluation, checkpoints and save_metrics."""

import os

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

if os.environ.get("SEED"):
    set_seed(int(os.environ["SEED"]))
model = GPT2LMHeadModel(GPT2Config(vocab_size=50, n_positions=8, n_embd=8, n_layer=1, n_head=1))
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(50, (32, 8))]
arguments = TrainingArguments(
    "trained", num_train_epochs=2, logging_steps=2, eval_strategy="epoch", save_strategy="epoch", report_to="none"
)
trainer = Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:16])
for split, metrics in (("train", trainer.train().metrics), ("eval", trainer.evaluate())):
    trainer.log_metrics(split, metrics)
    trainer.save_metrics(split, metrics)
trainer.save_model()
trainer.save_state()
