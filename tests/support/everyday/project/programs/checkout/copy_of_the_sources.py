import os
import shutil

shutil.copytree("models", "snapshot", ignore=shutil.ignore_patterns("__pycache__"))
print([(entry.name, entry.stat().st_mtime_ns, oct(entry.stat().st_mode)) for entry in os.scandir("snapshot")])
