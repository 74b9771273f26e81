import os

if os.path.exists("checkpoints/last.ckpt"):
    with open("checkpoints/last.ckpt") as file:
        print("resuming from", file.read())
else:
    print("starting from scratch")
