"""Users need no compiler: the package's build makes the library."""

import subprocess
import sys

from tests.stack import tools
from tests.stack.system import CHECKOUT
from tests.support.compiling import with_zigs_cache
from tests.support.jobs import Lab, Run


def repository_of_the_source_archive(folder):
    subprocess.run([sys.executable, "-m", "build", "--sdist", "--no-isolation", "-o", folder, CHECKOUT], check=True)
    (source := folder / "source").mkdir()
    subprocess.run(["tar", "-xf", next(folder.glob("*.tar.gz")), "--strip-components=1"], cwd=source, check=True)
    assert not (source / "runpack/agent/watcher/lib").exists()
    commit = "git init -q && git add -A && git -c user.name=T -c user.email=t@example.invalid commit -qm Start"
    subprocess.run(commit, shell=True, cwd=source, check=True)
    return source


def test_runpack_installed_from_its_source_has_the_libraries_for_both_machines_and_runs_a_job(
    slurm_user, tiny_venv, tmp_path
):
    """From git, of which pip makes a wheel and installs that."""
    user, source = slurm_user, repository_of_the_source_archive(tmp_path)
    installed = tools.empty_venv(user.dir / "installed")
    pip = [sys.executable, "-m", "pip", "--python", installed / "bin/python", "install", "--no-compile"]
    subprocess.run([*pip, f"git+file://{source}"], env=with_zigs_cache(), check=True)
    source.rename(tmp_path / "gone")
    lab = Lab(user, tiny_venv).project()

    user.run(installed / "bin/runpack", "build", "--launcher", "srun", "--", "probe.py", cwd=lab.root)
    user.run(installed / "bin/runpack", "run", "project/bundle.tar", "--nodes", "2", "--wait", "--run-dir", "run")

    assert [(p["host"], p["sum"]) for p in Run(user, user.dir / "run").probes()] == [("node1", 3), ("node2", 3)]
    agent = next(installed.glob("lib/python*/site-packages/runpack/agent"))
    files = (f"{kind}{name}.so" for kind in ("watcher/lib/", "lib/shield-") for name in ("x86_64", "aarch64"))
    assert [(agent / file).read_bytes()[18] for file in files] == [62, 183] * 2  # as ELF numbers them
