"""Docker runs a bundle on a workstation."""

import os
import signal
from pathlib import Path

import pytest

from runpack.runtimes.docker import task as docker_task
from tests.stack import account, wait_for
from tests.system.runtimes.bundles import run, runtime_of, seen

WAITS = "import time; print('waiting', flush=True); time.sleep(300)"


def test_docker_is_chosen_where_it_is_the_only_runtime(docker_user, docker_engine, build, apptainer):
    user = docker_user
    bundle, tools = build(user), account.make_folder(user.dir / "tools")
    (tools / "unsquashfs").symlink_to(apptainer.program.with_name("unsquashfs"))
    user.env["PATH"] = user.env["PATH"].replace(str(apptainer.program.parent), str(tools))
    output = run(user, bundle, "run", "--nodes", "2", "--procs-per-node", "2")
    assert "Using Docker" in output.stderr
    assert runtime_of(user, "run").startswith("docker")
    assert seen(user, "run", rank=3)["code"] == "frozen\n"
    assert {path.lstat().st_uid for path in (user.dir / "run").rglob("*")} == {account.UID}
    assert docker_engine.containers(docker_user.dir) == []

    refusal = run(user, bundle, "other", env={"DOCKER_HOST": f"unix://{user.dir}/none"}, check=False)
    assert (refusal.returncode, "no container runtime" in refusal.stderr) == (2, True)


def test_a_program_has_room_in_shared_memory_and_its_exit_code_comes_back(docker_user, docker_engine, build):
    program = "import shutil, sys; print('shm', shutil.disk_usage('/dev/shm').total > 2**28, file=sys.stderr); exit(7)"
    done = run(docker_user, build(docker_user, program), "run", "--runtime", "docker", check=False)
    assert (done.returncode, "shm True" in done.stdout) == (7, True)
    assert docker_engine.containers(docker_user.dir) == []


@pytest.mark.parametrize("how", ["ctrl-c", "job killed"])
def test_output_streams_and_a_stopped_run_leaves_no_container(docker_user, docker_engine, build, how):
    user = docker_user
    flags = ("--runtime", "docker", "--run-dir", "run")
    running = user.start("runpack", "run", build(user, WAITS), *flags, env={"API_TOKEN": "token"})
    assert any("waiting" in line for line in running.stdout)
    assert len(docker_engine.containers(docker_user.dir)) == 1
    if how == "ctrl-c":
        running.send_signal(signal.SIGINT)
    else:
        os.killpg(int(Path(f"/proc/{running.pid}/task/{running.pid}/children").read_text()), signal.SIGKILL)
    assert running.wait(60) != 0
    wait_for(lambda: not docker_engine.containers(docker_user.dir), 60, "the container to be removed")


def test_a_shell_reads_its_input_from_a_pipe_or_a_terminal(docker_user, build):
    command = f"runpack shell {build(docker_user)} --runtime docker"
    docker_user.env["API_TOKEN"] = "token"
    assert docker_user.run(*command.split(), "--", "cat", "data/words", "-", input="typed").stdout == "frozen\ntyped"
    at_terminal = docker_user.run("script", "-qec", f"{command} -- tty", "/dev/null")
    assert "/dev/pts/" in at_terminal.stdout


def test_gpus_are_asked_of_the_engine_and_a_missing_engine_is_named(docker_user, docker_engine, build, monkeypatch):
    """This engine has no GPUs, so its refusal is what shows that they were asked for."""
    bundle, nowhere = build(docker_user), {"DOCKER_HOST": f"unix://{docker_user.dir}/none"}
    refusal = run(docker_user, bundle, "other", "--runtime", "docker", env=nowhere, check=False)
    assert (refusal.returncode, "no Docker engine answers" in refusal.stderr) == (2, True)

    done = run(docker_user, bundle, "run", "--runtime", "docker", "--gpus-per-node", "1", check=False)
    assert "with capabilities: [[gpu]]" in done.stdout
    assert "NVIDIA Container Toolkit" in done.stdout
    assert docker_engine.containers(docker_user.dir) == []

    monkeypatch.setenv("RUNPACK_TASK", "")
    for_amd = docker_task.settings(docker_task.parse(["--rocm", "--", "image"]), docker_engine.client.api)
    assert [device["PathOnHost"] for device in for_amd["host_config"]["Devices"]] == ["/dev/kfd", "/dev/dri"]
