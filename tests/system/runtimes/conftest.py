import pytest

from tests.system.runtimes.bundles import PROGRAM, RECIPE


@pytest.fixture
def build(tiny_venv):
    """Builds a bundle of a base and one layer, whose program is bundles.PROGRAM unless another is given."""

    def build(user, program=PROGRAM, name="project", venv=tiny_venv):
        user.activate(venv)
        project = user.project({"runpack.yaml": RECIPE, "main.py": program, "data/words": "frozen\n"}, name)
        user.runpack("build", "--thin", "-o", user.dir / "bundle.tar", cwd=project)
        return user.dir / "bundle.tar"

    return build


@pytest.fixture
def docker_user(user, docker_engine):
    user.env["DOCKER_HOST"] = docker_engine.address
    return user
