import importlib.metadata
import sys

print(sys.executable, sys.prefix, sorted((found.name, found.version) for found in importlib.metadata.distributions()))
