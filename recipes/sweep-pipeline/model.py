import torch
from preprocess import DIGITS
from torch import nn


def new_model(width):
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Embedding(10, 16), nn.Flatten(), nn.Linear(16 * DIGITS, width), nn.ReLU(), nn.Linear(width, 10)
    )
