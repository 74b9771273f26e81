"""A server beside the trainers."""

import json
import socket

import pytest

from runpack.runs.folder import RunFolder
from runpack.runs.logs import LogSelection
from tests.stack import wait_for
from tests.support.direct import await_record, job_of, recorded, run_project, submit_project
from tests.support.jobs import PROGRAMS, Run, header, processes_of

FILES = {"serve": (PROGRAMS / "reward_server.py").read_text(), "ask": (PROGRAMS / "reward_client.py").read_text()}
ADDRESS = "${{ steps.reward.host }}:${{ steps.reward.port }}"


def recipe(serve="", ready='{port: "${{ port }}"}', nodes=1, launcher="srun", more=""):
    return f"""
steps:
  - name: reward
    command: python serve.py ${{{{ port }}}} {serve}
    background: true
    ready: {ready}
    nodes: {nodes}
  - name: train
    command: python ask.py {ADDRESS} ${{{{ nodes }}}} ${{{{ world_size }}}}
    launcher: {launcher}
{more}
"""


def project(lab, *arguments, **options):
    return lab.project(recipe(*arguments, **options), **FILES)


def answers(run, step="train"):
    return [json.loads(file.read_text()) for file in sorted((run.folder / "output").glob(f"{step}-*.json"))]


def server_log(run, step="reward"):
    return b"".join(LogSelection(RunFolder(run.folder), None, step).news()).decode()


def assert_nothing_is_left(run):
    wait_for(lambda: not processes_of(run.folder), 30, "the job's processes to end")


def test_a_server_gets_a_node_of_its_own_and_is_stopped_when_the_trainers_end(slurm_lab):
    project(slurm_lab, more="    nodes: 1\nresources: {gpus_per_node: 2, cpus_per_node: 2, mem: 4G}")

    run = run_project(slurm_lab)

    assert "--nodes=2" in header((run.folder / "job.sh").read_text())
    seen = answers(run)
    assert [(s["node"], s["server"], s["WORLD_SIZE"]) for s in seen] == [("node1", "node2", "2")] * 2
    assert seen[0]["arguments"][1:] == ["1", "2"] and seen[0]["CUDA_VISIBLE_DEVICES"] == "0,1"
    said = slurm_lab.user.runpack("logs", run.folder, "--step", "reward").stdout
    assert said.count("served") == 2 and "server got TERM" in said
    assert "served" not in run.log
    status = recorded(run)
    assert (status["state"], status["metrics"]["loss"]) == ("completed", 0.5) and "reward" not in status["metrics"]
    assert [found["node"] for found in status["hardware"]] == ["node1", "node2"]


def test_trainers_on_every_node_share_one_with_the_server_and_all_get_an_address_that_is_not_loopback(slurm_lab):
    project(slurm_lab, more="    nodes: 2\nresources: {nodes: 2, gpus_per_node: 2, cpus_per_node: 4, mem: 2G}")

    run = run_project(slurm_lab)

    assert 'step "reward" shares a node and its GPUs with "train"' in run.result.stderr
    seen = answers(run)
    assert [(s["node"], s["server"]) for s in seen] == [(node, "node2") for node in ("node1", "node2") for _ in "01"]
    assert len({s["arguments"][0] for s in seen}) == 1 and not seen[0]["arguments"][0].startswith("127.")
    assert {s["CUDA_VISIBLE_DEVICES"] for s in seen} == {"0,1"}


def test_a_server_on_several_nodes_has_one_port_and_finds_what_was_staged_on_each(slurm_lab):
    text = """
    resources: {nodes: 2}
    steps:
      - {name: stage, launcher: node, command: 'bash -c "hostname >${{ tmp }}/staged"'}
      - name: reward
        command: bash -c 'cat ${{ tmp }}/staged; touch ${{ tmp }}/found; exec python serve.py ${{ port }}'
        launcher: node
        background: true
        ready: {log: listening (port}
      - name: other  # `ready` looks only at reward's first node, so this waits for its second
        command: bash -c 'until test -e ${{ tmp }}/found; do sleep 0.1; done; cat ${{ tmp }}/staged; exec sleep 1000'
        background: true
        nodes: 1
        ready: {log: 'node\\d'}
      - {name: train, command: "python ask.py ${{ steps.reward.host }}:${{ steps.reward.port }}"}
    """
    slurm_lab.project(text, **FILES)

    run = run_project(slurm_lab)

    lines = server_log(run).splitlines()
    assert {"node1", "node2"} <= set(lines) and len({line for line in lines if "listening" in line}) == 1
    assert (run.folder / "logs/step-other.log").read_text() == "node2\n"
    assert [s["server"] for s in answers(run)] == ["node1"]


def test_a_server_on_loopback_serves_its_own_node_and_fails_the_run_for_trainers_on_another(slurm_lab):
    project(slurm_lab, "--host 127.0.0.1")

    assert answers(slurm_lab.build_and_run("--nodes", "1"))
    run = slurm_lab.run(check=False)

    assert run.result.returncode == 1 and "listens only on 127.0.0.1" in recorded(run)["failure"]["output"]
    assert "step train" not in run.log


def test_a_server_that_dies_is_the_first_failure_and_gives_the_run_its_code(slurm_lab):
    run = run_project(project(slurm_lab), "--env", "THEN=crash", check=False)

    assert run.result.returncode == 7
    assert 'of step "reward"' in run.result.stderr and "| the model has crashed" in run.result.stderr


@pytest.mark.parametrize(("place", "then"), [("slurm_lab", "quit"), ("slurm_lab", "quit-and-end"), ("lab", "quit")])
def test_a_server_that_exits_is_the_first_failure_and_stops_the_trainers(place, then, request):
    run = run_project(project(request.getfixturevalue(place)), "--env", f"THEN={then}", check=False)

    status = recorded(run)
    assert (run.result.returncode, status["cause"], status["failure"]["step"]) == (1, "ended_early", "reward")
    assert not (run.folder / ".runpack/finished/train").exists()
    assert_nothing_is_left(run)


def test_a_server_that_cannot_start_fails_the_run_before_the_trainers_start(slurm_lab):
    project(slurm_lab, "--no-such-option")

    run = run_project(slurm_lab, check=False)

    assert run.result.returncode == 2 and "unrecognized arguments" in recorded(run)["failure"]["output"]
    assert "step train" not in run.log


def test_ready_says_which_answer_never_came(lab):
    project(lab, "--loading 1000", "{http: /health, timeout: 8}")

    run = run_project(lab, check=False)

    assert (run.result.returncode, recorded(run)["cause"]) == (124, "not_ready")
    assert "is not ready after 8 s: /health answers with 503" in recorded(run)["failure"]["output"]
    assert "server got TERM" in server_log(run) and not answers(run)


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


def test_resume_and_step_start_the_server_again_for_the_steps_after_it(slurm_lab):
    user = slurm_lab.user
    project(slurm_lab, more=f"  - {{name: score, command: 'python ask.py {ADDRESS}'}}")

    run = slurm_lab.build_and_run("--env", "THEN=fail-score", check=False)
    assert (run.result.returncode, recorded(run)["failure"]["step"]) == (5, "score")
    assert "server got TERM" in server_log(run)

    user.write(run.folder / "output/mended", "")
    user.runpack("resume", run.folder, "--wait")
    assert "step train has finished before" in run.log
    assert (server_log(run).count("listening"), server_log(run).count("served")) == (2, 3)

    alone = slurm_lab.run("--step", "score", "--env", "THEN=end", "--", "extra")
    assert (answers(alone), answers(alone, "score")[0]["arguments"][1:]) == ([], ["extra"])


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


@pytest.mark.parametrize("place", ["slurm_lab", "lab"])
def test_cancel_stops_the_server_and_is_no_failure_of_it(place, request):
    lab = request.getfixturevalue(place)
    project(lab, more="requeue: true\nresources: {time: 10}")
    folder = lab.next_folder()
    lab.user.start("runpack", "run", "--run-dir", folder, "--env", "THEN=wait", cwd=lab.root)
    run = Run(lab.user, folder)
    run.await_log("asked")

    lab.user.runpack("cancel", folder)

    status = await_record(run)
    assert (status["state"], status["failure"]) == ("cancelled", None)
    assert "server got TERM" in server_log(run) and "has failed" not in run.log


@pytest.mark.parametrize("cause", ["time limit", "requeue"])
def test_the_server_serves_the_trainers_while_they_save_and_starts_again_after_a_requeue(slurm_lab, cause):
    project(slurm_lab, more="requeue: true\nresources: {time: 10}")
    run = submit_project(slurm_lab, "--env", "THEN=wait")
    run.await_log("asked")

    job = job_of(run)
    warning = ["scancel", "--batch", "--signal=USR1", job]
    slurm_lab.user.run(*(warning if cause == "time limit" else ["scontrol", "requeue", job]))

    status = await_record(run)
    assert (status["state"], len(status["attempts"])) == ("completed", 2)
    assert (run.folder / "output/checkpoint").read_text().endswith("node2")
    assert server_log(run).count("listening") == 2 and "has failed" not in run.log


def test_a_talkative_server_does_not_hide_a_stall(lab):
    project(lab, "--talkative", more="stall_limit: 5s")

    run = run_project(lab, "--env", "THEN=wait", check=False)

    assert recorded(run)["cause"] == "stalled"
    assert_nothing_is_left(run)


def test_two_runs_on_one_node_each_reach_their_own_server_and_one_that_insists_on_a_held_port_fails(slurm_lab):
    lab, one_node = project(slurm_lab, nodes=""), "--sbatch=--nodelist=node1"
    first = submit_project(lab, "--env", "THEN=wait", one_node)
    first.await_log("asked")
    port = answers(first)[0]["arguments"][0].partition(":")[2]

    second = run_project(lab, one_node)
    lab.user.write(lab.root / "runpack.yaml", recipe(nodes="", more=f"params: {{port: {port}}}"))
    third = run_project(lab, one_node, check=False)
    lab.user.write(first.folder / "output/checkpoint", "")

    assert await_record(first)["state"] == "completed"
    assert all(s["run"] == s["RUNPACK_RUN_ID"] for s in (answers(first)[0], answers(second)[0]))
    assert f"port {port} is already in use" in recorded(third)["failure"]["output"] and not answers(third)


def test_steps_run_apart_inside_an_allocation_and_a_fixed_port_is_kept(slurm_lab):
    project(slurm_lab, more="params: {port: 18123}")
    run = Run(slurm_lab.user, slurm_lab.next_folder())

    slurm_lab.user.run("salloc", "-N2", "--gres=gpu:1", "runpack", "run", "--run-dir", run.folder, cwd=slurm_lab.root)

    assert [(s["node"], s["server"]) for s in answers(run)] == [("node1", "node2")]
    assert answers(run)[0]["arguments"][0].endswith(":18123")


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
    assert lab.user.runpack("shell", lab.bundle, "--", "echo", "in").stdout == "in\n"


def test_neither_the_log_nor_the_port_of_a_server_counts_in_a_reproduction(lab):
    note = """
    import json, os, sys
    print(f"reward_port={sys.argv[1]}")
    with open(os.environ["RUNPACK_OUTPUT"] + "/result.json", "w") as file:
        json.dump({"port": int(sys.argv[1]), "url": f"http://{sys.argv[2]}/score", "loss": 0.5}, file)
    """
    more = f"  - {{name: note, command: 'note.py ${{{{ steps.reward.port }}}} {ADDRESS}'}}"
    lab.project(recipe(more=more), note=note, **FILES)
    run = lab.build_and_run("--env", "THEN=nothing")
    archive = lab.user.dir / "archive.tar"
    lab.user.runpack("export", run.folder, "-o", archive)

    with socket.socket(type=socket.SOCK_DGRAM) as claim:  # as another run would hold it
        claim.bind(("127.0.0.1", recorded(run)["ports"][0]))
        for original in (run.folder, archive):
            assert "identical" in lab.user.runpack("reproduce", original).stdout


def test_a_server_that_slurm_kills_fails_the_run_by_its_name(slurm_lab):
    project(slurm_lab)
    run = submit_project(slurm_lab, "--env", "THEN=wait")
    run.await_log("asked")

    slurm_lab.user.run("scancel", "--signal=KILL", f"{job_of(run)}.0")

    status = await_record(run)
    assert (status["state"], status["exit_code"]) == ("failed", 137)
    assert "the background step reward has failed" in run.log
