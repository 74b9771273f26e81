from pathlib import Path

print([(path.resolve(), path.read_text()) for path in (Path.home() / "corpora").glob("*.txt")])
