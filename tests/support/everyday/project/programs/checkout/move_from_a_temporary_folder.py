import shutil
import tempfile
from pathlib import Path

folder = tempfile.mkdtemp()
Path(folder, "vocabulary").write_text("a b")
print(Path(shutil.move(folder, "prepared"), "vocabulary").read_text())
