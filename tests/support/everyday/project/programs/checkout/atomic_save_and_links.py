import os
from pathlib import Path

Path("saved/best").mkdir(parents=True)
Path("model.tmp").write_text("weights")
os.replace("model.tmp", "saved/model.pt")
os.link("saved/model.pt", "saved/best/model.pt")
os.symlink(os.path.abspath("saved/model.pt"), "saved/latest")
print(Path("saved/latest").resolve(), os.stat("saved/latest").st_nlink)
