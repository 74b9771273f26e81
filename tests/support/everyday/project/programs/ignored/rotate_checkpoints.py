import os
from pathlib import Path

os.rename("output/last.pt", "output/previous.pt")
Path("output/last.pt").write_text("new")
with open("output/history.pt", "a") as history:
    history.write(" second")
print({path.name: path.read_text() for path in sorted(Path("output").iterdir())})
