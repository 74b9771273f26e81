"""How a job waits for its server, and what it makes of the server's end."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from runpack.runs import events
from runpack.runs.folder import RunFolder
from tests.stack import wait_for
from tests.support.direct import recorded, run_project
from tests.support.jobs import Run
from tests.support.serving import ADDRESS, FILES, answers, assert_nothing_is_left, project, server_log

pytestmark = pytest.mark.early


@pytest.mark.parametrize("then", ["quit", "quit-and-end"])
def test_a_server_that_exits_is_the_first_failure_and_stops_the_trainers(lab, then):
    run = run_project(project(lab), "--env", f"THEN={then}", check=False)

    status = recorded(run)
    assert (run.result.returncode, status["cause"], status["failure"]["step"]) == (1, "ended_early", "reward")
    assert not (run.folder / ".runpack/finished/train").exists()
    assert_nothing_is_left(run)


def test_a_server_that_cannot_start_fails_the_run_before_the_trainers_start(lab):
    project(lab, "--no-such-option")

    run = run_project(lab, check=False)

    assert run.result.returncode == 2 and "unrecognized arguments" in recorded(run)["failure"]["output"]
    assert "step train" not in run.log


def test_ready_says_which_answer_never_came(lab):
    project(lab, "--loading 1000", "{http: /health, timeout: 8}")

    run = run_project(lab, check=False)

    assert (run.result.returncode, recorded(run)["cause"]) == (124, "not_ready")
    assert "is not ready after 8 s: /health answers with 503" in recorded(run)["failure"]["output"]
    assert "server got TERM" in server_log(run) and not answers(run)


def test_steps_wait_for_a_servers_answer_and_its_temporary_files_are_not_taken_for_theirs(lab):
    text = f"""
    steps:
      - {{name: reward, command: bash serve.sh ${{{{ port }}}} ${{{{ tmp }}}}, background: true, ready: {{http: /}}}}
      - {{name: train, command: ask.py {ADDRESS}}}
      - {{name: score, command: ask.py {ADDRESS}}}
    """
    script = 'echo weights >"$2/model"; while sleep 0.1; do date +%N >"$TMPDIR/state"; done &'
    script += ' python serve.py "$1" --loading 2'
    lab.project(text, **FILES, **{"serve.sh": script})

    run = run_project(lab, "--env", "THEN=fail-score", check=False)

    assert answers(run)
    reports = {report.name for report in (run.folder / ".runpack/staged").iterdir()}
    assert "train.node0.empty" in reports and not {"train.node0.private", "train.node0.cleared"} & reports


def test_resume_and_step_start_the_server_again_for_the_steps_after_it(lab):
    user = lab.user
    project(lab, more=f"  - {{name: score, command: 'python ask.py {ADDRESS}'}}")

    run = lab.build_and_run("--env", "THEN=fail-score", check=False)
    assert (run.result.returncode, recorded(run)["failure"]["step"]) == (5, "score")
    assert "server got TERM" in server_log(run)

    user.write(run.folder / "output/mended", "")
    user.runpack("resume", run.folder, "--wait")
    assert "step train has finished before" in run.log
    assert (server_log(run).count("listening"), server_log(run).count("served")) == (2, 3)

    alone = lab.run("--step", "score", "--env", "THEN=end", "--", "extra")
    assert (answers(alone), answers(alone, "score")[0]["arguments"][1:]) == ([], ["extra"])


def test_a_talkative_server_does_not_hide_a_stall(lab):
    project(lab, "--talkative", more="stall_limit: 5s")

    run = run_project(lab, "--env", "THEN=wait", check=False)

    assert recorded(run)["cause"] == "stalled"
    assert_nothing_is_left(run)


def test_a_config_and_a_shared_variable_can_hold_the_address(lab):
    text = """
    params: {steps: 3}
    env: {URL: "${{ steps.reward-model.host }}:${{ steps.reward-model.port }}"}
    configs:
      train.json: {port: "${{ steps.reward-model.port }}", steps: "${{ steps }}", world: "${{ world_size }}"}
    steps:
      - {name: before, command: bash -c 'echo "before has $URL."'}
      - {name: reward-model, command: serve.py ${{ port }}, background: true, nodes: 1, ready: {log: listening}}
      - {name: train, launcher: srun, nodes: 2, command: "bash -c 'cat ${{ config }}/train.json; python ask.py $URL'"}
    """
    lab.project(text, **FILES)

    run = lab.build_and_run()

    port = answers(run)[1]["arguments"][0].partition(":")[2]
    assert "before has ." in run.log and recorded(run)["shape"]["nodes"] == 3
    assert all(text in run.log for text in (f'"port": "{port}"', '"steps": 3', '"world": 2'))


def test_a_server_on_loopback_serves_its_own_node(lab):
    assert answers(run_project(project(lab, "--host 127.0.0.1"), "--nodes", "1"))


def test_a_server_that_insists_on_a_held_port_fails(lab):
    with socket.create_server(("127.0.0.1", 0)) as held:
        port = held.getsockname()[1]

        run = run_project(project(lab, nodes="", more=f"params: {{port: {port}}}"), check=False)

    assert f"port {port} is already in use" in recorded(run)["failure"]["output"] and not answers(run)


def test_a_local_job_that_is_told_to_stop_stops_its_server_which_is_no_failure_of_that(lab):
    project(lab, more="requeue: true\nresources: {time: 10}")
    run = Run(lab.user, lab.user.dir / "run")

    def cancel():  # as `runpack cancel` does
        run.await_log("asked")
        wait_for(lambda: events.read(RunFolder(run.folder)).owner.pid != os.getpid(), 60, "the job's own process")
        events.append(RunFolder(run.folder), "cancelled")
        os.kill(events.read(RunFolder(run.folder)).owner.pid, signal.SIGTERM)

    with ThreadPoolExecutor() as pool:
        cancelling = pool.submit(cancel)
        lab.user.runpack("run", "--run-dir", run.folder, "--env", "THEN=wait", cwd=lab.root, check=False)
    cancelling.result()

    assert (recorded(run)["state"], recorded(run)["failure"]) == ("cancelled", None)
    assert "server got TERM" in server_log(run) and "has failed" not in run.log


def test_a_server_that_ignores_term_is_killed_and_one_below_a_shell_gets_term_though_it_is_no_python_program(lab):
    server = 'trap "echo server got TERM; exit" TERM; echo listening; while :; do sleep 0.1; done'
    text = """
    steps:
      - {name: stubborn, command: "serve.py ${{ port }} --stubborn", background: true, ready: {port: "${{ port }}"}}
      - {name: wrapped, command: bash wrapper.sh, background: true, ready: {log: listening}}
      - {name: train, command: echo trained}
    """
    lab.project(text, **FILES, **{"wrapper.sh": "bash server.sh\necho ended\n", "server.sh": server})

    run = run_project(lab)

    assert "server got TERM" in server_log(run, "stubborn")
    assert_nothing_is_left(run)
    assert "server got TERM" in server_log(run, "wrapped")
