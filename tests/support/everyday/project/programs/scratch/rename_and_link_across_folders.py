import os
from pathlib import Path

staged, final, best = Path("/srv/scratch/staging/a"), Path("/srv/scratch/final/a"), Path("/srv/scratch/staging/best")
staged.write_text("weights")
staged.replace(final)
os.link(final, best)
print(best.read_text(), best.stat().st_nlink)
best.unlink()
