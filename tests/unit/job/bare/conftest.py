import pytest

from tests.support.bare import BareUser
from tests.support.jobs import Lab
from tests.unit.agent.conftest import compiled_agent, copy_agent  # noqa: F401


@pytest.fixture
def lab(tmp_path, compiled_agent):  # noqa: F811
    inside = tmp_path / "inside"
    copy_agent(compiled_agent, inside)
    staging = inside / "agent/staging.py"
    text = staging.read_text()
    for shared in ("/tmp", "/var/tmp", "/dev/shm"):  # or a step would answer for the files of the whole machine
        text = text.replace(f'"{shared}"', f'"{inside}/private{shared}"')
    staging.unlink()
    staging.write_text(text)
    return Lab(BareUser(tmp_path / "user", inside), None)
