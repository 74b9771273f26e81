"""The agent reports the first failure: in full for runpack, and as single facts for the job script."""

import json
import os
import threading
from types import SimpleNamespace

import pytest

from runpack.agent import layout
from runpack.agent.output import Stream
from runpack.agent.task_group import TaskGroup
from runpack.agent.watcher.mpi_world import MpiWorld
from runpack.agent.watcher.notes import Question, Topic
from runpack.runs.record import Failure
from tests.unit.agent.conftest import RANKS


def test_a_crash_is_reported_with_its_rank_and_only_its_traceback(node):
    node.plan("import sys; print('noise', file=sys.stderr); raise ValueError('bad batch')")

    assert node.finish(node.start())[0] == 1

    failure = Failure(**node.report("main.failure"))
    assert (failure.step, failure.rank, failure.code, failure.echo) == ("main", 0, 1, False)
    assert failure.output.startswith("Traceback") and failure.output.endswith("ValueError: bad batch")
    assert (node.reports / "main.failed-by-itself").exists()


def test_a_killed_program_is_reported_with_its_signal(node):
    node.plan("import os; os.kill(os.getpid(), 9)")

    assert node.finish(node.start())[0] == 137
    assert (node.report("main.failure")["signal"], node.report("main.exit-code")) == (9, 137)


def test_a_later_failure_does_not_replace_the_first(node):
    node.plan(
        """
        import os, sys, time
        while os.environ["RANK"] == "0" and not os.path.exists("../reports/main.failure"):
            time.sleep(0.01)
        sys.exit(4 - int(os.environ["RANK"]))
        """,
        tasks_per_node=2,
        procs_per_node=2,
    )

    assert [node.finish(task)[0] for task in [node.start(0, 0), node.start(0, 1)]] == [4, 3]
    assert (node.report("main.failure")["rank"], node.report("main.exit-code")) == (1, 3)


def test_a_rank_that_only_lost_its_peer_has_not_failed_by_itself(node):
    node.plan("raise RuntimeError('Connection closed by peer')")

    node.finish(node.start())

    assert node.report("main.failure")["echo"] and node.report("main.exit-code") == 1
    assert not (node.reports / "main.failed-by-itself").exists()


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"command": ["no-such-program"]}, "cannot start no-such-program"),
        ({"workdir": "/no/such/folder"}, "cannot enter the working folder /no/such/folder"),
        ({"layer_markers": {"/no/such/marker": "x"}}, "/no/such/marker is not the frozen one"),
    ],
)
def test_a_task_that_cannot_start_says_why_with_no_traceback(node, changes, said):
    node.plan("", **changes)

    code, output = node.finish(node.start())

    assert code == 127 and output.startswith(f"runpack: {said}")
    assert node.report("main.failure")["output"].startswith(said)


def test_an_abort_is_reported_with_its_traceback_though_the_supervisor_stalls(tmp_path, monkeypatch):
    for name in ("LOGS", "REPORTS", "SIGNALS"):
        (tmp_path / name).mkdir()
        monkeypatch.setattr(layout, name, str(tmp_path / name))
    world = MpiWorld(SimpleNamespace(group=lambda name: TaskGroup(name, 1, 1, 1, 0, RANKS, [], [], {})), "main", list)
    world.begin({"RANK": "0", "PMI_FD": "9"})
    source, printed = os.pipe()
    os.write(printed, b"AssertionError: no mesh\n")
    asking = threading.Thread(target=world.answer, args=[Question(Topic.USES_MPI, "abort 0 1 1 libmpi.so")])

    with open(tmp_path / "LOGS/main.0.log", "ab", buffering=0) as log:
        stream = Stream(source, 2, log, ())
        asking.start()
        asking.join(1)
        stream.pump()
        asking.join()
        stream.finish()

    os.close(source), os.close(printed)
    assert json.loads((tmp_path / "REPORTS/main.failure").read_text())["output"] == "AssertionError: no mesh"
