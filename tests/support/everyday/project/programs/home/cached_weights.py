import os

cache = os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
file = os.path.join(cache, "torch/hub/checkpoints/resnet.pth")
print("cached" if os.path.exists(file) else "downloading")
