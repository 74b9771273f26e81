import os
from pathlib import Path

Path("export.tmp").write_text("weights")
os.replace("export.tmp", "../exported.pt")
print(Path("../exported.pt").read_text())
os.remove("../exported.pt")
