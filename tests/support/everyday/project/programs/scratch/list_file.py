from pathlib import Path

print([Path(line).read_text() for line in Path("clips.lst").read_text().split()])
