"""A run finds another's claim on a file that is not there yet. The clock is the test's."""

import time
from types import SimpleNamespace

import pytest

from runpack.agent.watcher.answerer import Stop
from runpack.agent.watcher.hazards import shared_results
from runpack.agent.watcher.hazards.claims import Claims
from runpack.agent.watcher.notes import Answer, Question, Topic
from runpack.agent.watcher.spec import Area, Holder, WatchSpec

NO_CACHES = SimpleNamespace(holds=lambda _: False, is_no_result=lambda _: False)


class Race:
    def __init__(self, root):
        self.root, self.file, self.waited = root, root / "host/best.pt", 0
        self.file.parent.mkdir()
        self.ask("a")
        self._began = time.time()

    def ask(self, run, topic=Topic.WRITES):
        host = str(self.file.parent)
        spec = WatchSpec([Area(host, Holder.HOST, host)], "/home", True, True, 0, run, [])
        claims = Claims(spec, f"{self.root}/open", f"{self.root}/ended", 1)
        question = Question(topic, str(self.file), truncates=topic == Topic.WRITES)
        return shared_results.SharedResults(spec, claims, NO_CACHES).answer(question)

    def clock(self, after, action):
        """One on which `action` happens after so many seconds."""

        def sleep(seconds):
            self.waited += seconds
            if self.waited - seconds < after <= self.waited:
                action()

        return SimpleNamespace(sleep=sleep, monotonic=lambda: self.waited, time=lambda: self._began + self.waited)


@pytest.fixture
def race(tmp_path):
    return Race(tmp_path)


def test_a_holder_that_stalls_before_it_makes_its_file_keeps_it(race, monkeypatch):
    monkeypatch.setattr(shared_results, "time", race.clock(10, lambda: race.file.write_text("of a")))

    with pytest.raises(Stop, match="a result of run a"):
        race.ask("b")


@pytest.mark.parametrize(("event", "longest"), [("release", 2), ("end", 2), ("no folder", 2), ("nothing", 31)])
def test_the_wait_ends_when_the_file_will_not_come(race, monkeypatch, event, longest):
    actions = {
        "release": lambda: race.ask("a", Topic.REMOVES),
        "end": (race.root / "open/runs/a").unlink,
        "no folder": race.file.parent.rmdir,
        "nothing": lambda: None,
    }
    monkeypatch.setattr(shared_results, "time", race.clock(1, actions[event]))

    assert race.ask("b") == Answer.GO_ON and race.waited < longest
