from pathlib import Path

print(Path("features").resolve(), Path("features/a.txt").read_text())
