"""Transformers' Trainer with DeepSpeed ZeRO-3. A small GPT-2 learns generated sentences."""

import hashlib
import random
import socket

import deepspeed
import torch
from transformers import (
    AutoTokenizer,
    GPT2Config,
    GPT2LMHeadModel,
    HfArgumentParser,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)

BLOCK = 32
WORDS = (["the cat", "the dog", "a bird"], ["sees", "follows", "finds"], ["the ball", "a tree", "the house"])


def say(line):
    print(f"{line}\n", end="", flush=True)  # one write, so that the lines of two ranks don't mix


class LossPrinter(TrainerCallback):
    def on_log(self, _arguments, state, _control, logs, **_others):
        if state.is_world_process_zero and "loss" in logs:
            say(f"step={state.global_step} loss={logs['loss']:.4f}")


def blocks_of_text(tokenizer):
    sentences = [" ".join(map(random.choice, WORDS)) + " ." for _ in range(20_000)]
    tokens = [token for sentence in tokenizer(sentences)["input_ids"] for token in sentence]
    blocks = torch.tensor(tokens[: len(tokens) // BLOCK * BLOCK]).view(-1, BLOCK)
    return [{"input_ids": block, "labels": block} for block in blocks]


def report_weights(model, rank):
    held = sum(parameter.ds_tensor.numel() for parameter in model.parameters())
    with deepspeed.zero.GatheredParameters(list(model.parameters())):
        weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach().float().cpu().numpy()
    say(f"rank={rank} holds={held} of={weights.size} weights={hashlib.sha256(weights.tobytes()).hexdigest()[:16]}")


def main():
    parser = HfArgumentParser(TrainingArguments, description=__doc__)
    parser.add_argument("--tokenizer", required=True)
    parser.set_defaults(use_cpu=not torch.cuda.is_available())  # or each rank on a CPU takes itself for the only one
    training, own = parser.parse_args_into_dataclasses()
    say(f"host={socket.gethostname()} rank={training.process_index} world_size={training.world_size}")

    set_seed(training.seed)
    tokenizer = AutoTokenizer.from_pretrained(own.tokenizer)
    sizes = {"vocab_size": len(tokenizer), "n_positions": BLOCK, "n_embd": 32, "n_layer": 1, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=None, eos_token_id=None))
    trainer = Trainer(model, training, train_dataset=blocks_of_text(tokenizer), callbacks=[LossPrinter])
    trainer.train()
    trainer.save_model()
    report_weights(model, training.process_index)
    # Without this, a thread of Gloo's can still hold the last tensor when Python exits, and abort the process.
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
