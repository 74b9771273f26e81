"""The process that removes a container after its client."""

import os
import time
from types import SimpleNamespace

from runpack.runtimes.docker import task


def test_no_container_is_made_before_its_remover_has_left_the_process_group(tmp_path, monkeypatch):
    setsid = os.setsid

    def stalled_setsid():
        time.sleep(0.3)
        setsid()
        (tmp_path / "left").touch()

    client = SimpleNamespace(remove_container=lambda name, force: (tmp_path / name).touch())
    monkeypatch.setattr(os, "setsid", stalled_setsid)
    monkeypatch.setattr(task.engine, "connect", lambda: client)

    with task._removed_afterwards("removed"):
        assert os.listdir(tmp_path) == ["left"]

    assert (tmp_path / "removed").exists()
