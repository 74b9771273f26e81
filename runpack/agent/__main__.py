"""Lets `python -I -S FOLDER` start this package, wherever it is mounted."""

import importlib
import os
import sys

if __name__ == "__main__":
    sys.path[0], package = os.path.split(os.path.dirname(os.path.abspath(__file__)))
    sys.exit(importlib.import_module(package + ".main").main(sys.argv[1:]))
