"""Compiles each [source, name in tracebacks, output] of the JSON list on stdin. Needs only Python 3.7."""

import contextlib
import json
import py_compile
import sys

if __name__ == "__main__":
    for source, name, output in json.load(sys.stdin):
        # Packages ship templates and Python 2 files that nothing imports. Installers skip them too.
        with contextlib.suppress(py_compile.PyCompileError):
            py_compile.compile(source, cfile=output, dfile=name, doraise=True)
