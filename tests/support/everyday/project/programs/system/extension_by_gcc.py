import ctypes
import subprocess
import sysconfig
import tempfile

source = "#include <Python.h>\n#include <math.h>\nint scale(int x) { return lround(sqrt(x)) * PY_MAJOR_VERSION; }"
with tempfile.NamedTemporaryFile(suffix=".so") as file:
    flags = ["-shared", "-fPIC", "-I", sysconfig.get_path("include"), "-o", file.name]
    subprocess.run(["gcc", *flags, "-x", "c", "-", "-lm"], input=source.encode(), check=True)
    print(ctypes.CDLL(file.name).scale(49))
