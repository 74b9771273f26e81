"""Several ranks on one machine."""

from tests.support.direct import recorded, run_project
from tests.system.running.test_debugging import STOPS
from tests.system.running.test_shapes import assert_group


def test_a_rehearsal_gives_each_rank_its_place_on_one_machine(lab):
    lab.project("launcher: srun\ncommand: python -m probe ${{ rank }}")

    run = run_project(lab, "--nodes", "2", "--procs-per-node", "2")

    assert_group(run.probes(), 2, 2, hosts=1)
    assert [probe["argv"] for probe in run.probes()] == [[str(rank)] for rank in range(4)]
    assert "rehearsal" in run.result.stderr


def test_a_breakpoint_without_a_keyboard_is_the_cause_of_the_failure(lab):
    lab.project("command: main.py\nlauncher: srun\nresources: {procs_per_node: 2}", main=STOPS)

    assert recorded(run_project(lab, check=False))["cause"] == "breakpoint"
