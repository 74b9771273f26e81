"""A server beside the trainers."""

import socket

import pytest

from tests.support.direct import await_record, job_of, recorded, run_project, submit_project
from tests.support.jobs import Run, header
from tests.support.serving import ADDRESS, FILES, answers, assert_nothing_is_left, project, server_log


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


def test_a_server_on_loopback_fails_the_run_for_trainers_on_another_node(slurm_lab):
    project(slurm_lab, "--host 127.0.0.1")

    run = run_project(slurm_lab, check=False)

    assert run.result.returncode == 1 and "listens only on 127.0.0.1" in recorded(run)["failure"]["output"]
    assert "step train" not in run.log


def test_a_server_that_dies_is_the_first_failure_and_gives_the_run_its_code(slurm_lab):
    run = run_project(project(slurm_lab), "--env", "THEN=crash", check=False)

    assert run.result.returncode == 7
    assert 'of step "reward"' in run.result.stderr and "| the model has crashed" in run.result.stderr
    assert_nothing_is_left(run)


def test_cancel_stops_the_server_and_is_no_failure_of_it(slurm_lab):
    project(slurm_lab, more="requeue: true\nresources: {time: 10}")
    run = submit_project(slurm_lab, "--env", "THEN=wait")
    run.await_log("asked")

    slurm_lab.user.runpack("cancel", run.folder)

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


def test_two_runs_on_one_node_each_reach_their_own_server(slurm_lab):
    lab, one_node = project(slurm_lab, nodes=""), "--sbatch=--nodelist=node1"
    first = submit_project(lab, "--env", "THEN=wait", one_node)
    first.await_log("asked")

    second = run_project(lab, one_node)
    lab.user.write(first.folder / "output/checkpoint", "")

    assert await_record(first)["state"] == "completed"
    assert all(s["run"] == s["RUNPACK_RUN_ID"] for s in (answers(first)[0], answers(second)[0]))


def test_steps_run_apart_inside_an_allocation_and_a_fixed_port_is_kept(slurm_lab):
    project(slurm_lab, more="params: {port: 18123}")
    run = Run(slurm_lab.user, slurm_lab.next_folder())

    slurm_lab.user.run("salloc", "-N2", "--gres=gpu:1", "runpack", "run", "--run-dir", run.folder, cwd=slurm_lab.root)

    assert [(s["node"], s["server"]) for s in answers(run)] == [("node1", "node2")]
    assert answers(run)[0]["arguments"][0].endswith(":18123")


def test_neither_the_log_nor_the_port_of_a_server_counts_in_a_reproduction(lab):
    note = """
    import ask, json, os, sys
    print(f"reward_port={sys.argv[2]}")
    with open(os.environ["RUNPACK_OUTPUT"] + "/result.json", "w") as file:
        json.dump({"port": int(sys.argv[2]), "url": f"http://{sys.argv[1]}/score", "loss": 0.5}, file)
    """
    text = f"""
    env: {{URL: "{ADDRESS}"}}
    steps:
      - {{name: reward, command: "serve.py ${{{{ port }}}}", background: true, ready: {{log: listening}}}}
      - {{name: note, command: "note.py {ADDRESS} ${{{{ steps.reward.port }}}}"}}
    """
    lab.project(text, note=note, **FILES)
    run = lab.build_and_run("--env", "THEN=nothing")
    archive = lab.user.dir / "archive.tar"
    lab.user.runpack("export", run.folder, "-o", archive)

    with socket.socket(type=socket.SOCK_DGRAM) as claim:  # as another run would hold it
        claim.bind(("127.0.0.1", recorded(run)["ports"][0]))
        for original in (run.folder, archive):
            assert "identical" in lab.user.runpack("reproduce", original).stdout
    assert lab.user.runpack("shell", lab.bundle, "--", "echo", "in").stdout == "in\n"


def test_a_server_that_slurm_kills_fails_the_run_by_its_name(slurm_lab):
    project(slurm_lab)
    run = submit_project(slurm_lab, "--env", "THEN=wait")
    run.await_log("asked")

    slurm_lab.user.run("scancel", "--signal=KILL", f"{job_of(run)}.0")

    status = await_record(run)
    assert (status["state"], status["exit_code"]) == ("failed", 137)
    assert "the background step reward has failed" in run.log
