import fcntl
from pathlib import Path

with (Path.home() / ".cache/torch/hub/download.lock").open("w") as lock:
    fcntl.flock(lock, fcntl.LOCK_EX)
    print(lock.name, sorted(path.name for path in Path(lock.name).parent.iterdir()))
