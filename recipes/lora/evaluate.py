"""Scores a saved adapter on reviews with adjectives that training never showed it."""

import sys

import reviews
import torch
from peft import AutoPeftModelForSequenceClassification
from transformers import AutoTokenizer, logging


def main(adapter):
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    tokenizer = AutoTokenizer.from_pretrained(adapter)
    model = AutoPeftModelForSequenceClassification.from_pretrained(adapter).eval()
    batch = tokenizer.pad(reviews.examples(tokenizer, 512, held_out=True), return_tensors="pt")
    labels = batch.pop("label")
    with torch.no_grad():
        right = model(**batch).logits.argmax(dim=1) == labels
    print(f"test_accuracy={right.float().mean():.4f}")


if __name__ == "__main__":
    main(sys.argv[1])
