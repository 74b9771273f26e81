from pathlib import Path

print([(path.readlink(), path.read_text()) for path in sorted(Path("/srv/scratch/subset").iterdir())])
