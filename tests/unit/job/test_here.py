"""A job in the foreground does not outlive an interrupted runpack."""

import signal
from types import SimpleNamespace

import pytest

from runpack.base.report import Reporter
from runpack.job import here
from runpack.job.keyboard import Keyboard
from runpack.runs import events
from runpack.runs.folder import RunFolder
from runpack.schedulers import foreground


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_just_as_the_job_starts_stops_the_job(tmp_path, monkeypatch, number):
    folder, start, children = RunFolder(tmp_path), foreground.start, []
    folder.private.mkdir()
    folder.script.write_text("exec sleep 60")

    def interrupted_start(*arguments):
        children.append(start(*arguments))
        signal.raise_signal(number)
        return children[0]

    monkeypatch.setattr(foreground, "start", interrupted_start)
    run = SimpleNamespace(folder=folder, record=SimpleNamespace(id="0000"))
    before = signal.signal(number, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            here._run_one(run, {}, Keyboard(), None, Reporter())
        assert children[0].poll() == -signal.SIGTERM and events.read(folder).is_cancelled
    finally:
        signal.signal(number, before)
        children[0].kill()
