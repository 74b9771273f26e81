"""With --nv, a frozen program gets the driver of the node that runs it. Only the driver is a stand-in."""

import json
from contextlib import contextmanager

import pytest

from tests.stack.system import IS_ROOT, call

pytestmark = pytest.mark.skipif(not IS_ROOT, reason="only root can install a driver on the user's host")

# `triton` follows libcuda_dirs() in Triton's third_party/nvidia/backend/driver.py, which then links with -L for each.
# `deepspeed` has the flags of op_builder/gds.py, which leaves libcuda to the linker's own folders.
PROGRAM = """
import ctypes, json, os, subprocess, sys, tempfile

def output(*argv, **variables):
    done = subprocess.run(argv, env=os.environ | variables, text=True, capture_output=True)
    return (done.stdout + done.stderr).strip()

def load(name, **variables):
    return output(sys.executable, "-c", f"import ctypes; print(ctypes.CDLL({name!r}).release())", **variables)

def link(*flags):
    folder = tempfile.mkdtemp()
    open(f"{folder}/op.c", "w").write("int release(); int op() { return release(); }")
    errors = output("gcc", f"{folder}/op.c", "-shared", "-fPIC", "-o", f"{folder}/op.so", *flags)
    return errors or str(ctypes.CDLL(f"{folder}/op.so").op())

def triton_folders():
    cached = [row.split()[-1] for row in output("/sbin/ldconfig", "-p").splitlines() if "libcuda.so.1" in row]
    searched = (f"{folder}/libcuda.so.1" for folder in os.environ["LD_LIBRARY_PATH"].split(":"))
    return [os.path.dirname(file) for file in cached or filter(os.path.exists, searched)]

seen = {
    "cuda": load("libcuda.so.1"),
    "nvml": load("libnvidia-ml.so.1"),
    "extension": load(f"{sys.prefix}/extension.so"),
    "nvidia-smi": output("nvidia-smi"),
    "Triton's variable": load(os.environ["TRITON_LIBCUDA_PATH"] + "/libcuda.so.1"),
    "ldconfig": load(output("sh", "-c", "/sbin/ldconfig -p | grep -F libcuda.so.1").rpartition(" ")[2] or "none"),
    "deepspeed": link("-lcuda"),
    "triton": link(*(f"-L{folder}" for folder in triton_folders()), "-l:libcuda.so.1"),
}
os.environ["LD_LIBRARY_PATH"] = "/usr/local/cuda/lib64"  # as launch scripts do
del os.environ["LIBRARY_PATH"]
seen["deepspeed, with another path"] = link("-lcuda")
seen["cuda, with another path"] = load("libcuda.so.1")
seen["nvml, with another path"] = load("libnvidia-ml.so.1")
seen["triton, with another path"] = link(*(f"-L{folder}" for folder in triton_folders()), "-l:libcuda.so.1")
print("seen", json.dumps(seen))
"""


def compile_library(user, file, code, *flags):
    user.run("mkdir", "-p", file.parent)
    user.run("gcc", "-shared", "-fPIC", "-x", "c", "-", "-x", "none", "-o", file, *flags, input=code)


def make_driver(user, folder, release):
    for name in ("libcuda.so", "libnvidia-ml.so"):
        code = f"int release() {{ return {release}; }}"
        compile_library(user, folder / f"{name}.{release}.1", code, f"-Wl,-soname,{name}.1")
        user.run("ln", "-s", f"{name}.{release}.1", folder / f"{name}.1")
        user.run("ln", "-s", f"{name}.1", folder / name)


@contextmanager
def driver(user, release):
    """Installed as NVIDIA's is: known to ldconfig, with nvidia-smi on PATH."""
    folder, cache = user.dir / f"driver-{release}", user.dir / f"ld.so.cache-{release}"
    make_driver(user, folder, release)
    user.write(folder / "nvidia-smi", f"#!/bin/sh\necho {release}\n", 0o755)
    call("/sbin/ldconfig", "-X", "-i", "-C", cache, folder)
    with user.mounted("/mnt", "--bind", folder), user.mounted("/etc/ld.so.cache", "--bind", cache):
        yield {"PATH": f"{user.env['PATH']}:/mnt"}


def test_a_frozen_program_loads_and_links_the_driver_of_its_node(user):
    venv, toolkit = user.dir / "venv", user.dir / "toolkit"
    user.run("/usr/bin/python3", "-m", "venv", "--without-pip", venv)
    user.activate(venv)
    project = user.project({"main.py": PROGRAM})
    make_driver(user, toolkit / "stubs", 1)
    make_driver(user, toolkit / "lib", 535)
    with driver(user, 535) as env:
        old = user.dir / "driver-535"
        links = (f"-L{old}", f"-Wl,--no-as-needed,-rpath,{old}", "-lcuda")
        compile_library(user, venv / "extension.so", "", *links)
        env["LD_LIBRARY_PATH"] = f"{toolkit}/lib:{toolkit}/stubs"
        user.runpack("build", "--thin", "-o", "../bundle.tar", "--", "python", "main.py", cwd=project, env=env)
    with driver(user, 580) as env:
        output = user.runpack(
            "run", "bundle.tar", "--gpus-per-node", "1", "--env", f"LD_LIBRARY_PATH={user.home}", env=env
        ).stdout

    seen = json.loads(output.partition("seen ")[2])
    assert seen == dict.fromkeys(seen, "580")
