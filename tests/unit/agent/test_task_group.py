"""settings.json carries what the plan decided to the agent, and to the export that looks for secrets."""

import os

import pytest

from runpack.agent.task_group import JobSpec, LauncherTraits
from runpack.reproduction import redaction
from runpack.runs.folder import RunFolder
from tests.support.planning import load, plan

RECIPE = """
steps:
  - {name: prepare, command: prepare.py}
  - {name: train, command: "torchrun train.py --rank ${{ rank }}", env: {MODE: fast}}
resources: {nodes: 2, procs_per_node: 4}
"""


def write_settings(made, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(os.fsencode(made.files[made.point.folder.settings]))
    return file


def test_the_agent_reads_each_steps_group_as_it_was_planned(tmp_path):
    job = JobSpec.read(write_settings(plan(load(tmp_path, RECIPE)), tmp_path / "settings.json"))

    prepare, train = job.groups
    assert (prepare.nodes, prepare.procs_per_node, prepare.traits) == (1, 1, LauncherTraits(False, True, False))
    assert (train.nodes, train.tasks_per_node, train.procs_per_node, train.launcher[0]) == (2, 1, 4, "torchrun")
    assert (train.command, train.variables["MODE"]) == (["python", "train.py", "--rank", "@{rank}"], "fast")


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_arguments_reach_the_program_byte_for_byte(node, locale):
    words = [b"", b":", b'"\\\n', "é日本".encode(), b"not utf-8 \xff"]
    source = "import json, os, sys; print(json.dumps([os.fsencode(word).hex() for word in sys.argv[1:]]))"
    node.plan(source, *map(os.fsdecode, words))

    assert node.printed(node.start(env={"LC_ALL": locale})) == [word.hex() for word in words]


def test_an_export_finds_the_secrets_of_old_attempts_and_of_new_ones(tmp_path):
    folder = RunFolder(tmp_path / "run")
    made = plan(
        load(tmp_path, "command: train.py"),
        arguments=["--password", "new-argument-1"],
        env={"URL": "db://me:new-variable-1@host"},
    )
    write_settings(made, folder.private / "attempt-2/settings.json")
    old = folder.private / "attempt-1"
    old.mkdir()
    (old / "settings.json").write_text('{"launchers": {"main": "single"}}')
    (old / "main.command").write_text("python\0--password\0old-argument-1\0")
    (old / "main.variables").write_text("URL=db://me:old-variable-1@host\0")

    found = {secret.value for secret in redaction.in_attempts(folder)}

    assert found == {"old-argument-1", "old-variable-1", "new-argument-1", "new-variable-1"}
