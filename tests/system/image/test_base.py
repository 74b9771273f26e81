"""What a container made from this host can do, and what it never holds."""

import shutil
from pathlib import Path

import pytest

from tests.stack import account
from tests.system.image.builder import Builder

EXTENSION = """
#include <Python.h>
#include <omp.h>
#include <cmath>
#include <vector>
extern "C" int answer() { return std::vector<int>(40).size() + std::sqrt(4.0) * (omp_get_max_threads() > 0); }
"""


@pytest.fixture(scope="module")
def plain(_workstation, _new_user, tiny_venv):
    """A builder, and the image that it made of a venv with no packages."""
    with _new_user(*_workstation) as user:
        user.activate(tiny_venv)
        builder = Builder(user)
        yield builder, builder.freeze().image


def test_torch_and_the_standard_library_work_with_no_package_manager(builder, user, train_venv, apptainer):
    user.activate(train_venv)
    frozen = builder.freeze(env={"PATH": f"{train_venv}/bin:{apptainer.program.parent}"})
    code = """
import datetime, getpass, socket, sqlite3, ssl, torch, zoneinfo
print(torch.ones(3).sum().item(), torch.__version__)
print(sqlite3.connect(":memory:").execute("select 6 * 7").fetchone()[0])
print(ssl.create_default_context().cert_store_stats()["x509_ca"] > 50)
print(socket.gethostbyname("localhost"), getpass.getuser())
print(datetime.datetime(2020, 1, 1, tzinfo=zoneinfo.ZoneInfo("Asia/Tokyo")).utcoffset())
"""
    assert builder.python(frozen.image, code).splitlines() == [
        f"3.0 {frozen.image.torch.version}",
        "42",
        "True",
        f"127.0.0.1 {account.NAME}",
        "9:00:00",
    ]
    assert {"torchrun", "python", "bash", "g++"} <= set(frozen.image.programs)
    assert "torch" in [layer.name for layer in frozen.image.layers]
    by_pip = user.run("python", "-m", "pip", "freeze").stdout.splitlines()
    assert set(by_pip) <= set(frozen.requirements.splitlines())


def test_a_python_extension_compiles_and_runs(plain):
    builder, image = plain
    work = builder.user.write("work/answer.cpp", EXTENSION).parent
    script = """
        cd /tmp; export TMPDIR=/tmp
        c++ -shared -fPIC -fopenmp -I"$(python -c 'import sysconfig as s; print(s.get_path("include"))')" \
            answer.cpp -o answer.so
        python -c 'import ctypes; print(ctypes.CDLL("./answer.so").answer())'
        echo 'int main() { return 7; }' | cc -xc - -lm -lpthread -o seven; ./seven || echo $?
    """
    assert builder.run(image, "bash", "-ec", script, binds=[(work, "/tmp")]) == "42\n7"


def test_wrapper_scripts_have_their_tools(plain):
    builder, image = plain
    script = """
        echo é b | awk '{print $1}' | sed s/x/y/ | grep . | gzip | zcat | xargs printf %s | wc -m
        tar -cf - -C /etc passwd | tar -tf -; find /etc -name group; which hostname; git --version | cut -c-3
        python -c 'import ctypes.util as u; print(u.find_library("z"))'
    """
    lines = builder.run(image, "bash", "-ec", script).split()
    assert lines == [
        "1",
        "passwd",
        "/etc/group",
        shutil.which("hostname", path="/usr/bin:/bin"),
        "git",
        "libz.so.1",
    ]


def test_verbs_providers_load(plain):
    providers = sorted(map(str, Path("/usr").glob("lib*/**/libibverbs/*-rdmav*.so")))
    if not providers:
        pytest.skip("this host has no verbs providers")
    builder, image = plain
    code = f"""
import ctypes, os
ctypes.CDLL("libibverbs.so.1")
print(len([ctypes.CDLL(path) for path in {providers}]), "mlx5.driver" in os.listdir("/etc/libibverbs.d"))
"""
    assert image.has_verbs
    assert builder.python(image, code) == f"{len(providers)} True"


def test_nothing_private_is_taken_from_etc(plain):
    builder, image = plain
    listing = builder.user.run("unsquashfs", "-o", "4096", "-d", "", "-l", builder.path(image.base)).stdout
    taken = {path.split("/")[2] for path in listing.splitlines() if path.startswith("/etc/")}
    generated = {"group", "hosts", "ld.so.cache", "localtime", "nsswitch.conf", "passwd", "resolv.conf"}
    public = {"alternatives", "libibverbs.d", "os-release", "pki", "protocols", "services", "ssl"}
    assert generated <= taken <= generated | public
    assert "/ssl/private" not in listing
    assert builder.run(image, "cut", "-d:", "-f1", "/etc/passwd").split() == ["root", "nobody", account.NAME]


def test_a_modules_libraries_are_frozen_but_not_the_gpu_driver(builder, user):
    site = builder.venv()
    module = builder.library("module/lib/libdeep.so.1", "int deep() { return 40; }").parent
    builder.library(module / "libbyname.so", "int named() { return 5; }")
    driver = builder.library(module / "libcuda.so.1", "int cu() { return 0; }")
    builder.library(module / "libnvidia-ml.so.1", "int ml() { return 0; }")
    builder.library(site / "ext.so", "int deep(); int f() { return deep() + 2; }", f"-L{module}", "-l:libdeep.so.1")
    builder.library(site / "gpu.so", "int cu(); int g() { return cu(); }", f"-L{module}", "-l:libcuda.so.1")
    user.run("ln", "-s", driver, site / "libcuda.so")
    image = builder.freeze(env={"LD_LIBRARY_PATH": f"{module}:/nowhere:"}).image
    shutil.rmtree(module)

    code = f"from ctypes import CDLL; print(CDLL('{site}/ext.so').f(), CDLL('libbyname.so').named())"
    assert builder.python(image, code, binds=[(module.parent, module.parent)]) == "42 5"
    drivers = ["(", "-name", "libcuda*", "-o", "-name", "libnvidia*", ")"]
    assert builder.run(image, "find", module, site, "/usr", "-type", "f", *drivers) == ""


def test_libraries_that_the_codes_extensions_link_are_frozen(builder, user):
    user.write(builder.venv() / "editable.pth", f"{user.dir}/code/third_party/apex\n")
    extensions = []
    for number, project in enumerate(["code/src", "code/third_party/apex"]):
        spack = builder.library(f"spack/{number}/lib/libdeep{number}.so", "int deep() { return 42; }").parent
        package = user.write(f"{project}/package/__init__.py", "").parent
        link = [f"-L{spack}", f"-ldeep{number}", f"-Wl,-rpath,{spack}"]
        extensions.append(str(builder.library(package / "ext.so", "int deep(); int f() { return deep(); }", *link)))
    image = builder.freeze("host", user.dir / "code").image
    shutil.rmtree(user.dir / "spack")
    code = f"import ctypes; print(*(ctypes.CDLL(file).f() for file in {extensions}))"
    assert builder.python(image, code, binds=[(user.dir / "code",) * 2]) == "42 42"
