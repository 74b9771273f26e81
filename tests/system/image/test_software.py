"""What the shell has on its search paths is frozen prefix by prefix, and the host's copy no longer matters."""

import json
import shutil
import stat
import tarfile

import pytest

from tests.stack import tools
from tests.stack.system import call
from tests.support import modules
from tests.support.jobs import Lab
from tests.support.modules import says
from tests.support.trees import PRIVATE_KEY
from tests.system.image.builder import Builder

LARGE = 101_000_000
TOKEN = "hf_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3o"

SCORE = """\
#!/bin/sh
read -r weight <"${0%/*}/../data/weight"
for plugin in "$SCORER_PLUGINS"/*.sh; do . "$plugin"; done
echo "score $weight $bonus $SCORER_MODE"
"""
EASYBUILD_HOOK = """
    import os, site, sysconfig
    for prefix in os.environ["EBPYTHONPREFIXES"].split(":"):
        site.addsitedir(f"{prefix}/lib/python{sysconfig.get_python_version()}/site-packages")
"""
LOADS_ITS_OPS = '#include <dlfcn.h>\nint version() { return *(int *)dlsym(dlopen("libcudnn_ops.so.9", 2), "ops"); }'
USES_MODULES = """
    import ctypes, subprocess, by_easybuild, by_path
    print(by_easybuild.name, by_path.name, "cudnn", ctypes.CDLL("libcudnn.so.9").version(), flush=True)
    subprocess.run("score; hello; mine; g" + "cc", shell=True, check=True)
"""


@pytest.fixture
def lab(user, tiny_venv):
    return Lab(user, tiny_venv)


def image_of(lab):
    with tarfile.open(lab.bundle) as tar:
        return json.load(tar.extractfile("manifest.json"))["image"]


def layers_of(lab):
    return {layer["name"] for layer in image_of(lab)["layers"]} - {"environment", "python"}


def put_on_path(user, *folders):
    venv, _, rest = user.env["PATH"].partition(":")
    user.env["PATH"] = ":".join(map(str, [venv, *folders, rest]))


def test_loaded_modules_run_as_on_the_host_after_they_were_edited_or_deleted(lab, user):
    builder = Builder(user)
    site = builder.venv()
    packages = site.relative_to(user.dir / "venv")
    scorer = {"bin/score": SCORE, "bin/hello": says("first"), "data/weight": "7\n", "plugins/a.sh": "bonus=3"}
    settings = 'setenv("SCORER_PLUGINS", root .. "/plugins") setenv("SCORER_MODE", "exact")'
    prefix = modules.install(user, "scorer/2.1", scorer, settings)
    modules.install(user, "greeter/1.0", {"bin/hello": says("last")})
    compiler = {"bin/gcc": '#!/bin/sh\n"${0%/*}/../libexec/cc1" && as', "libexec/cc1": says("cc1")}
    modules.install(user, "GCC/13.2.0", compiler | {"bin/as": says("own-binutils"), "lib64/libbig.a": LARGE})
    cudnn = modules.install(user, "cuDNN/9.1", {}, 'prepend_path("LD_LIBRARY_PATH", root .. "/lib")')
    for folder, number in ((cudnn / "lib", 91), (site / "nvidia/cudnn/lib", 95)):
        builder.library(folder / "libcudnn.so.9", LOADS_ITS_OPS)
        builder.library(folder / "libcudnn_ops.so.9", f"int ops = {number};")
    user.run("truncate", "-s", LARGE, cudnn / "lib/libcudnn_ops.so.9")
    hook = {"lib/python/sitecustomize.py": EASYBUILD_HOOK}
    modules.install(user, "Python/3.11.5", hook, 'prepend_path("PYTHONPATH", root .. "/lib/python")')
    bundle = {f"{packages}/by_easybuild.py": "name = 'easybuild'"}
    modules.install(user, "SciPy-bundle/2023.11", bundle, 'prepend_path("EBPYTHONPREFIXES", root)')
    plain = {f"{packages}/by_path.py": "name = 'path'"}
    modules.install(user, "plain/1.0", plain, f'prepend_path("PYTHONPATH", root .. "/{packages}")')
    put_on_path(user, user.write("home/bin/mine", says("mine"), 0o755).parent)
    modules.load(user, "scorer", "greeter", "GCC", "cuDNN", "Python", "SciPy-bundle", "plain")

    built = lab.project(main=USES_MODULES).build("--", "python", "main.py")
    expected = "easybuild path cudnn 91\nscore 7 3 exact\nlast\nmine\ncc1\nown-binutils\n"
    assert user.run("python", "main.py", cwd=lab.root).stdout == expected
    assert f"{prefix} (" in built.stderr
    assert set(image_of(lab)["own_folders"]) <= {"/.singularity.d", "/etc", "/usr", "/var"}

    user.write(prefix / "data/weight", "8\n")
    user.write("home/bin/mine", says("edited"), 0o755)
    assert lab.run().log == expected
    shutil.rmtree(user.dir / "sw")
    assert lab.run().log == expected
    assert lab.run("--isolated").log == expected


def test_a_run_compiles_cuda_after_the_toolkit_is_deleted(lab, user):
    builder = Builder(user)
    site = builder.venv()
    toolkit = user.dir / "cuda-13.0"
    call("cp", "-al", tools.cuda_toolkit(), toolkit)
    user.write("wrappers/bin/nvcc", f'#!/bin/sh\nexec {toolkit}/bin/nvcc "$@"', 0o755)
    put_on_path(user, user.dir / "wrappers/bin")
    builder.install(site, "deepspeed")
    builder.install(site, "torch")
    # As DeepSpeed does it, in a package, where the build does not look for the names of programs.
    compile_ = "import os; os.system('$CUDA_HOME/bin/nvcc -ptx kernel.cu -o /dev/stdout')"
    user.write(site / "deepspeed/__init__.py", compile_)
    lab.project(main="import deepspeed", **{"kernel.cu": "__global__ void twice(float *x) { x[0] *= 2; }"})

    user.write(site / "torch/version.py", "__version__ = '2.9.0+cpu'\ncuda = None\n")
    lab.build("--", "python", "main.py")
    assert str(toolkit) not in layers_of(lab)

    user.write(site / "torch/version.py", "__version__ = '2.9.0+cu130'\ncuda = '13.0'\n")
    assert "deepspeed compiles CUDA" in lab.build("--", "python", "main.py").stderr
    shutil.rmtree(toolkit)
    assert ".entry _Z5twicePf" in lab.run().log


def test_a_large_tree_is_frozen_only_when_something_needs_it(lab, user):
    names = ("named", "wrapped", "listed", "bypath", "linked", "unused")
    trees = {name: modules.install(user, f"{name}/1.0", {f"bin/{name}": says(name), "big": LARGE}) for name in names}
    builder = Builder(user)
    library = builder.library(trees["linked"] / "lib/libdeep.so", "int deep() { return 1; }")
    link = (f"-L{library.parent}", "-ldeep", f"-Wl,-rpath,{library.parent}")
    builder.library(builder.venv() / "ext.so", "int deep(); int f() { return deep(); }", *link)
    user.run(tools.PYTHON, "-m", "venv", "--without-pip", "other")
    wrapper = user.write("home/bin/wrapper", "#!/bin/sh\nexec wrapped", 0o755)
    put_on_path(user, wrapper.parent, user.dir / "other/bin")
    modules.load(user, *names)
    program = """
        import subprocess
        unused = "that word is no command here"  # nor in: unused --help
        subprocess.run(["named"])
        subprocess.run("echo | wrapper", shell=True)
    """
    recipe = f"command: python main.py\nimage: {{with: [listed, {trees['bypath']}]}}"
    notes = lab.project(recipe, main=program).build("-v").stderr

    assert layers_of(lab) == {str(wrapper.parent), *(str(trees[name]) for name in names if name != "unused")}
    [left] = [line for line in notes.splitlines() if "software not frozen" in line]
    assert left.endswith(f"{user.dir}/other, {trees['unused']}")
    assert "the code names named" in notes

    user.write(lab.root / "runpack.yaml", "command: python main.py\nimage: {with: [absent]}")
    assert "absent is neither a program on PATH" in lab.build(check=False).stderr
    user.write(lab.root / "runpack.yaml", "command: python main.py\nimage: {with: ['~']}")
    assert "cannot be frozen, as it holds your home" in lab.build(check=False).stderr


def test_a_folder_of_data_stays_live_although_a_bin_in_it_is_on_the_path(lab, user):
    holders = [user.home, user.home / ".local", user.dir / "scratch"]
    for number, folder in enumerate(holders):
        user.write(folder / f"bin/tool{number}", says(f"tool{number}"), 0o755)
        user.write(folder / "data.txt", "old\n")
    user.write("scratch/loose", says("loose"), 0o755)
    user.write("home/.local/easybuild/notes.txt", "")
    put_on_path(user, *(folder / "bin" for folder in holders), user.dir / "scratch")
    script = "tool0; tool1; tool2\nloose\ncd; cat data.txt .local/data.txt ../scratch/data.txt; : >../scratch/result"
    lab.project(**{"job.sh": script}).build("--", "bash", "-e", "job.sh")
    assert layers_of(lab) == {f"{folder}/bin" for folder in holders}

    user.write("scratch/loose", says("edited"), 0o755)
    for folder in holders:
        user.write(folder / "data.txt", "new\n")
    assert lab.run().log.split() == ["tool0", "tool1", "tool2", "loose", "new", "new", "new"]
    assert (user.dir / "scratch/result").exists()


def test_credentials_and_closed_files_of_a_prefix_are_in_no_layer_and_are_used_in_place(lab, user):
    private = {
        "bin/notify": f"#!/bin/sh\necho {TOKEN} | wc -c",
        "bin/backup": "#!/bin/sh\nDB_PASSWORD=" + "canary-7Qx91",
        "bin/declared": "#!/bin/sh\n: canary-of-the-shell",
        "lib/tool/deploy": PRIVATE_KEY,
        "etc/tool.conf": "password = " + "canary-7Qx91",
        ".netrc": "canary",
    }
    prefix = modules.install(user, "tool/1.0", private | {"bin/open": says("open"), "keys/a": "canary"})
    user.write(prefix / "bin/closed", says("canary"), 0o700)
    (prefix / "keys").chmod(0o700)
    modules.load(user, "tool")
    user.env["LAB_KEY"] = "canary-of-the-shell"
    notes = lab.project().build("--secret", "LAB_KEY", "--", "sh", "-c", "open; closed; notify").stderr

    [layer] = [layer for layer in image_of(lab)["layers"] if layer["name"] == str(prefix)]
    blob = f"{user.env['RUNPACK_HOME']}/store/blobs/sha256/{layer['blob']['sha256']}"
    user.run("unsquashfs", "-d", "unpacked", blob)
    assert user.run("grep", "-rlE", "canary|hf_|PRIVATE", "unpacked", check=False).stdout == ""
    assert all(f"{prefix}/{name}" in notes for name in [*private, "bin/closed", "keys"])
    assert lab.run().log.split() == ["open", "canary", "38"]
    assert stat.S_IMODE(lab.bundle.stat().st_mode) == 0o644

    prefix.parent.chmod(0o700)
    lab.build("--", "open")
    assert stat.S_IMODE(lab.bundle.stat().st_mode) == 0o600


def test_of_forty_modules_all_work_and_only_thirty_layers_are_mounted(lab, user):
    names = [f"m{number}" for number in range(40)]
    for name in names:
        modules.install(user, f"{name}/1.0", {f"bin/{name}": says(name)})
    modules.load(user, *names)
    lab.project().build("--", "sh", "-c", ";".join(names))
    shutil.rmtree(user.dir / "sw")
    assert lab.run().log.split() == names
    assert lab.script().count('image-src=/,ro"') == 30
