import getpass
from pathlib import Path

print(Path("/srv", "users", getpass.getuser(), "seed").read_text())
