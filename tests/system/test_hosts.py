"""runpack asks nothing of its own Python, or of a file system, that those on clusters lack."""

from tests.stack import tools


def test_runpack_builds_and_runs_when_it_is_installed_under_condas_python(user, tiny_venv):
    commands = tools.install_runpack(user.dir / "cli", tools.conda_python())
    user.env["PATH"] = f"{commands}:{user.env['PATH']}"
    user.use_own_store()
    user.activate(tiny_venv)
    project = user.project({"main.py": "print('the answer is', 6 * 7)"})
    user.runpack("build", "--", "python", "main.py", cwd=project)
    assert "the answer is 42" in user.runpack("run", "bundle.tar", cwd=project).stdout
