"""Fine-tunes a small pretrained encoder with LoRA, to tell liked reviews from disliked ones."""

import argparse
import warnings

import reviews
import torch
from peft import LoraConfig, get_peft_model
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    logging,
    set_seed,
)


class Report(TrainerCallback):
    def on_log(self, args, state, control, logs, **kwargs):
        shown = [f"{name}={logs[name]:.4f}" for name in ("loss", "eval_loss", "eval_accuracy") if name in logs]
        if shown and state.is_world_process_zero:
            print(f"step={state.global_step}", *shown, flush=True)


def accuracy(result):
    return {"accuracy": (result.predictions.argmax(axis=1) == result.label_ids).mean()}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lr", type=float, default=2e-3)
    parser.add_argument("--rank", type=int, default=8)
    parser.add_argument("--steps", type=int, default=60)
    return parser.parse_args()


def fine_tune(arguments):
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    warnings.filterwarnings("ignore", "Could not find a config file")  # peft says so whenever it is offline
    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(reviews.BASE_MODEL)
    base = AutoModelForSequenceClassification.from_pretrained(reviews.BASE_MODEL, num_labels=2)
    adapter = LoraConfig(task_type="SEQ_CLS", r=arguments.rank, lora_alpha=2 * arguments.rank)
    settings = TrainingArguments(
        output_dir="checkpoints",
        learning_rate=arguments.lr,
        max_steps=arguments.steps,
        per_device_train_batch_size=8,
        per_device_eval_batch_size=64,
        logging_steps=10,
        eval_strategy="steps",
        save_strategy="no",
        disable_tqdm=True,
        average_tokens_across_devices=False,  # or the loss grows with the number of ranks
        ddp_find_unused_parameters=False,
        use_cpu=not torch.cuda.is_available(),  # or each rank on a CPU takes itself for the only one
    )
    trainer = Trainer(
        get_peft_model(base, adapter),
        settings,
        processing_class=tokenizer,
        train_dataset=reviews.examples(tokenizer, 1024),
        eval_dataset=reviews.examples(tokenizer, 64, held_out=True),
        compute_metrics=accuracy,
        callbacks=[Report],
    )
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    trainer.save_model("checkpoints/final")


def main():
    fine_tune(parse_arguments())
    # The trainer must be gone by now. A model that outlives its Gloo group can deadlock as it is freed.
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
