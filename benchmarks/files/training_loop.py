"""Prints the seconds that 2,000 steps take, with a line in a log for each and a checkpoint for every hundredth."""

import time

import torch

torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
began = time.perf_counter()
for step in range(2000):
    loss = model(torch.randn(64, 256)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    with open("train.log", "a") as log:
        print(f"step={step} loss={loss.item()}", file=log)
    if step % 100 == 0:
        torch.save(model.state_dict(), "checkpoint.pt")
print(time.perf_counter() - began)
