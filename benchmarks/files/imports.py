import os
import time

began = time.perf_counter()
import torch  # noqa: E402, F401
from transformers import Trainer  # noqa: E402, F401

os.write(1, f"imports took {time.perf_counter() - began}\n".encode())
