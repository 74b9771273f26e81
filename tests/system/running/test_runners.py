"""Commands that begin with `uv run`, `pixi run`, `poetry run` or `conda run`, with the real tools."""

import pytest

from tests.stack import tools

PROJECT = """
[project]
name = "lib"
version = "1"
requires-python = ">=3.9"
[build-system]
requires = ["uv_build"]
build-backend = "uv_build"
"""
SHOW = "import os, sys; print('in', sys.prefix, os.environ.get('MODE'), *sys.argv[1:])\n"


@pytest.fixture
def person(user):
    user.env |= {"PATH": f"{user.env['PATH']}:{tools.runners()}", "UV_OFFLINE": "1"}
    return user


def copy_of_condas_python(user, prefix):
    """The cluster reaches no channel, so the Python is one that is here already."""
    unused = "./include ./share libpython3* libtcl* libtk* tcl8* tk8* idlelib lib2to3 distutils ensurepip tkinter"
    script = 'target=$1; shift; mkdir -p "$target"; tar -C "$0" -c "$@" . | tar -x -C "$target"'
    # tar keeps the files' times, and so their bytecode stays good.
    user.run("sh", "-c", script, tools.conda_python().parents[1], prefix, *(f"--exclude={n}" for n in unused.split()))
    return prefix


def test_uv_makes_its_environment_and_a_sync_that_changes_no_package_packs_nothing(person):
    files = {"pyproject.toml": PROJECT, "src/lib/__init__.py": "", "main.py": f"import lib\n{SHOW}"}
    root = person.project(files | {".gitignore": ".venv\n.env\n"})
    person.write(root / ".env", "MODE=fast\nSERVICE_TOKEN=s3cr3t-0123456789\n")

    def run(*words, **options):
        return person.runpack("run", "--", *words, cwd=root, **options)

    first = run("uv", "run", "--env-file", ".env", "--quiet", "sh", "-c", "python main.py ${#SERVICE_TOKEN}")
    assert f"in {root}/.venv fast 17\n" in first.stdout and "Packing" in first.stderr
    assert not person.run("grep", "-rl", "s3cr3t", "runpack-home/runs", check=False).stdout

    person.write(root / "pyproject.toml", f"{PROJECT}# a comment\n")
    person.run("uv", "sync", "--reinstall", cwd=root)
    second = run("uv", "run", "-m", "main", "--quiet")
    assert f"in {root}/.venv None --quiet\n" in second.stdout and "Packing" not in second.stderr
    assert f"in {root}/.venv" in run("main.py").stdout  # with no environment active
    assert "again" in person.runpack("exec", "--", "uv", "run", "--no-sync", "main.py", "again", cwd=root).stdout

    for start in (["exec", "last"], ["run", "--image", "last"]):
        words = (*start, "--", "uv", "run", "--env-file", ".env", "main.py")
        assert "--env-file would not be read" in person.runpack(*words, cwd=root, check=False).stderr

    person.write(root / "alone.py", "# /// script\n# dependencies = []\n# ///\n")
    for words, reason in (
        (["alone.py"], "lists its own dependencies"),
        (["--isolated", "main.py"], "lasts only as long as its command"),
        (["--directory", "src", "main.py"], f"starts its command in {root}/src"),
        (["--extra", "gpu", "main.py"], "uv failed"),
    ):
        assert reason in run("uv", "run", *words, check=False).stderr


def test_pixi_gives_its_environment_its_variables_and_a_plain_task(person):
    manifest = """
[workspace]
channels = []
platforms = ["linux-64", "linux-aarch64"]
[tasks]
train = "python main.py 'of the task'"
all = {cmd = "python main.py", depends-on = ["train"]}
[activation.env]
MODE = "fast"
"""
    root = person.project({"pixi.toml": manifest, "main.py": SHOW, ".gitignore": ".pixi\n"})
    prefix = copy_of_condas_python(person, root / ".pixi/envs/default")

    done = person.runpack("run", "--", "pixi", "run", "--as-is", "train", "more", cwd=root)

    assert f"in {prefix} fast of the task more\n" in done.stdout
    refused = person.runpack("run", "--", "pixi", "run", "all", cwd=root, check=False)
    assert "more than one plain command" in refused.stderr


def test_poetry_chooses_the_environment(person):
    root = person.project({"pyproject.toml": "[tool.poetry]\npackage-mode = false\n", "main.py": SHOW})
    # A pip, and the Python that Poetry itself runs on, would take long to pack.
    person.run("mkdir", "bin")
    person.run("ln", "-s", tools.PYTHON, "bin/python")
    person.env |= {"PATH": f"{person.dir}/bin:{person.env['PATH']}", "POETRY_VIRTUALENVS_OPTIONS_NO_PIP": "true"}

    done = person.runpack("run", "--", "poetry", "run", "--no-ansi", "python", "main.py", cwd=root)

    assert f"in {person.home}/.cache/pypoetry/virtualenvs/" in done.stdout


def test_conda_chooses_the_environment_whatever_is_active_and_its_packages_test_keys_stop_nothing(person, tiny_venv):
    prefix = copy_of_condas_python(person, person.home / ".conda/envs/lab")
    keys = "etc/conda/test-files/cryptography"
    person.run("cp", "-r", "--parents", keys, prefix, cwd=tools.runners().parent)
    person.run("grep", "-rq", "BEGIN .*PRIVATE KEY", prefix / keys)
    person.activate(tiny_venv)
    words = ("conda", "run", "--no-capture-output", "-n", "lab", "python", "main.py")

    assert f"in {prefix} " in person.runpack("run", "--", *words, cwd=person.project({"main.py": SHOW})).stdout


def test_a_launch_script_may_use_uv(slurm_user):
    user = slurm_user
    # Where its installer puts it. Among the other runners, they would all be frozen with it.
    user.run("install", "-D", tools.runners() / "uv", user.home / ".local/bin/uv")
    user.env |= {"PATH": f"{user.env['PATH']}:{user.home}/.local/bin", "UV_OFFLINE": "1"}
    script = "#!/bin/bash\n#SBATCH -o out.txt\nuv run main.py first\nsrun uv run python main.py second\n"
    files = {"pyproject.toml": PROJECT, "src/lib/__init__.py": "print('frozen')", "main.py": f"import lib\n{SHOW}"}
    root = user.project(files | {"job.slurm": script, ".gitignore": ".venv\nout.txt\n"})

    job = user.runpack("sbatch", "--parsable", "--hold", "job.slurm", cwd=root).stdout.strip()
    user.write(root / "src/lib/__init__.py", "print('edited')")
    user.run("scontrol", "release", job)
    user.runpack("logs", "--follow", cwd=root)

    expected = "".join(f"frozen\nin {root}/.venv None {word}\n" for word in ("first", "second"))
    assert (root / "out.txt").read_text() == expected
