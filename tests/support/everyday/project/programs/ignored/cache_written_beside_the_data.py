import os
from pathlib import Path

text = Path("datasets/wiki/train.txt").read_text()
Path("datasets/wiki/cache.tmp").write_text(text.upper())
os.replace("datasets/wiki/cache.tmp", "datasets/wiki/cache.txt")
print(Path("datasets/wiki/cache.txt").read_text())
