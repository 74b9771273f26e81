"""Runs runpack, then writes its own peak memory in kB to the file that the first argument names."""

import resource
import sys
from pathlib import Path

from runpack.cli import main

report = Path(sys.argv.pop(1))
try:
    main()
finally:
    report.write_text(str(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
