"""The agent reports the first failure: in full for runpack, and as single facts for the job script."""

import pytest

from runpack.runs.record import Failure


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
