import os
from pathlib import Path

print(Path(os.path.expandvars(Path("paths.yaml").read_text().split()[1])).read_text())
