from pathlib import Path

print((Path(__file__).resolve().parents[3] / "splits" / "valid.txt").read_text())
