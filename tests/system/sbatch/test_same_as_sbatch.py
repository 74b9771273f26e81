"""Each process gets from `runpack sbatch` what it gets from sbatch, though the code is edited in the queue."""

import re

import pytest

from tests.support.submitting import SCRIPTS

PROCESSES = {
    "arguments_sourced_files_and_folders": 6,
    "array_with_gaps": 4,
    "background_steps": 1,
    "exported_function": 3,
    "files_of_tasks_and_written_configs": 3,
    "input_statuses_and_multi_prog": 8,
    "loop_of_steps": 6,
    "one_srun_a_node": 2,
    "own_path_and_traps": 6,
    "questions_values_and_a_nested_step": 5,
    "quoting_and_a_signal_to_tasks": 6,
}
# Slurm gives these to whichever of two steps is first.
BY_CHANCE = ("SLURM_STEP_ID", "SLURM_STEPID")


@pytest.mark.parametrize("script", sorted(SCRIPTS.glob("*.slurm")), ids=lambda script: script.stem)
def test_each_process_gets_the_same(bench, tiny_venv, script):
    start = bench.user.write("site/start.sh", 'export DATA=$HOME/data\nannounce() { echo "$@"; "$@"; }\n')
    bench.user.env |= {"SITE": str(start.parent), "VENV": str(tiny_venv), "NAMED_NOWHERE": "a b"}
    bench.project(script.read_text())
    arguments = ["a b", "--size", "13", "", "${{ x }}", "--", "-N"] if "arguments" in script.stem else []
    # With the list alone, Slurm may put tasks on the other node when this one is busy.
    place = [] if re.search("--nodes=2|-N 2", script.read_text()) else ["--nodes=1", "--nodelist=node1"]

    direct, frozen = bench.both_ways(*place, "job.slurm", *arguments, meanwhile=lambda: start.write_text("exit 1"))

    for dump in (*direct, *frozen) if script.stem in ("one_srun_a_node", "background_steps") else ():
        dump["variables"] = {name: value for name, value in dump["variables"].items() if name not in BY_CHANCE}
    assert len(direct) == PROCESSES[script.stem]
    assert len(frozen) == len(direct), bench.frozen.log
    for ours, theirs in zip(frozen, direct, strict=True):
        differing = sorted(ours.pop("variables").items() ^ theirs.pop("variables").items())
        assert not differing, "\n".join(map(str, differing))
        assert ours == theirs
