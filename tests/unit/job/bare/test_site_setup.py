"""A site's lines run in the job's own shell."""

import json

import pytest

from tests.support.direct import recorded, run_project


@pytest.mark.parametrize(("last_line", "state"), [("true", "completed"), ("module load nothing", "failed")])
def test_the_setup_may_use_the_scripts_own_names_and_a_trap_and_the_job_still_records_its_end(lab, last_line, state):
    kept, trapped = lab.user.write("mine/file", "kept"), lab.user.dir / "mine/of-the-site"
    names = " ".join(f"{name}={kept.parent}" for name in ("tmp", "run", "store", "nodes", "job", "attempt"))
    traps = ["mkdir $run/of-the-site", "trap 'rm -r $run/of-the-site' EXIT TERM", "(trap 'echo inner' EXIT)"]
    site = {"setup": [names, "export ON_THE_NODE=$tmp/local", *traps, last_line], "tmp": "$ON_THE_NODE"}

    run = run_project(lab.project("command: probe.py"), "--site", lab.site(json.dumps(site)), check=False)

    assert recorded(run)["state"] == state
    if state == "failed":
        assert (run.result.returncode, run.probes()) == (127, []) and "module: command not found" in run.result.stderr
    assert f" ended {state} " in (run.folder / ".runpack/events").read_text()
    assert not trapped.exists() and run.log.count("inner") == 1
    assert sorted(path.name for path in kept.parent.rglob("*")) == ["file", "local"][: 1 + (state == "completed")]


def test_a_signal_during_the_setup_leaves_its_variables_alone(lab):
    lab.project("command: probe.py")
    site = lab.site("""setup: [tmp=mine run=mine, kill -USR1 $$, kill -TERM $$, 'echo "then: $tmp $run"']""")

    run = run_project(lab, "--site", site, check=False)

    assert "then: mine mine" in run.log
    assert (recorded(run)["state"], run.probes()) == ("cancelled", [])
