"""The parts of a launch script's stand-ins that need no job."""

import os
import sys
from types import SimpleNamespace

import pytest

from runpack.agent import layout
from runpack.agent.batch import modules, patterns, slurm_commands, srun, srun_options, steps
from runpack.agent.batch.container import Container
from runpack.agent.batch.spec import ModuleCall
from runpack.agent.batch.steps import Ending

TASK = {"SLURM_JOB_ID": "42", "SLURM_STEP_ID": "3", "SLURM_PROCID": "7", "SLURM_JOB_NAME": "fit%j"}


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("%x-%4j.%2t", "fit%j-0042.07"),
        ("%J_%s", "42.3_3"),
        ("%A_%a", "42_4294967294"),
        ("100%%-%q", "100%-%q"),
        ("\\%j", "%j"),
    ],
)
def test_a_pattern_is_filled_in_as_slurm_does(pattern, name):
    assert patterns.file_name(pattern, TASK) == name


def test_sruns_options_end_at_the_program():
    words = "-lK1 -N2 -n 4 --cpu_bind none --exclusive --ntasks-per-n=2 -u python -u --nodes 3".split()
    options = dict(srun_options.DIALECT.take(words))
    assert words == ["python", "-u", "--nodes", "3"]
    assert options == {
        **dict.fromkeys(["label", "exclusive", "unbuffered"]),
        "kill-on-bad-exit": "1",
        "nodes": "2",
        "ntasks": "4",
        "cpu-bind": "none",
        "ntasks-per-node": "2",
    }


@pytest.mark.parametrize("name", ["SLURM_PROLOG", "SLURM_TASK_EPILOG", "SLURM_CONF", "SLURM_JOB_ID", "SLURM_BCAST"])
def test_the_hosts_srun_gets_no_variable_that_names_a_file_or_another_job(name):
    assert not srun_options.is_read_by_srun(name)


@pytest.mark.parametrize("option", ["--task-prolog=/hook.sh", "--epilog /hook.sh", "--bcast=/ran"])
def test_an_option_that_names_a_host_command_stops_the_script(monkeypatch, option):
    monkeypatch.setattr(Container, "find", lambda: Container("main", "main.", os.getpid(), {}))
    monkeypatch.setattr(Container, "stop", lambda _self, message, cause: sys.exit(f"{cause}: {message}"))

    with pytest.raises(SystemExit, match=r"refused: srun: --\S+ would reach outside"):
        srun.main([*option.split(), "true"], {})


def test_undoing_a_module_keeps_what_else_is_on_a_search_path():
    call = ModuleCall(["load", "a"], {"PATH": ["/old:/bin", "/a/bin:/bin"], "A_HOME": [None, "/a"]})
    env = {"PATH": "/venv/bin:/a/bin:/bin", "A_HOME": "/a"}
    modules.undo([call], env)
    assert env == {"PATH": "/old:/venv/bin:/bin"}


@pytest.mark.parametrize(
    ("script", "is_piped", "is_unheeded"),
    [
        ("srun a\necho done", False, True),
        ("srun a &\nwait\necho done", False, True),
        ("srun a # or else $?", False, True),
        ("srun a \\\n  --more || echo no", False, False),
        ("srun a\nstatus=$?", False, False),
        ("srun a | tee log\nstatus=$?", True, True),
        ("set -o pipefail\nif srun a | tee log; then :; fi", True, False),
    ],
)
def test_a_failure_counts_if_the_script_cannot_have_seen_it(script, is_piped, is_unheeded):
    failed = [Ending("main.srun0", "srun0 (a)", "a", 1, is_piped, False, 1.0)]
    assert steps.unheeded(failed, script) == failed * is_unheeded


@pytest.mark.parametrize(
    ("program", "words"), [(srun.main, ["true"]), (slurm_commands.ssh, ["node2", "true"])], ids=["srun", "ssh"]
)
def test_a_step_gets_the_users_preloaded_libraries_and_not_the_scripts_watcher(tmp_path, monkeypatch, program, words):
    requests = []
    monkeypatch.setattr(layout, "REPORTS", str(tmp_path))
    monkeypatch.setattr(layout, "NOTES", str(tmp_path))
    monkeypatch.setattr(Container, "find", lambda: Container("main", "main.", os.getpid(), {}))
    monkeypatch.setattr(srun, "_run", lambda _name, _options, request, _env: requests.append(request) or (0, set()))
    (tmp_path / "main.desk").mkdir()
    preloaded = f"/lib/own.so:{tmp_path}/main.node0.0/watcher.so"

    assert program(list(words), {"SLURM_JOB_NODELIST": "node[1-2]", "HOME": "/", "LD_PRELOAD": preloaded}) == 0
    assert requests[0].variables["LD_PRELOAD"] == "/lib/own.so"


@pytest.mark.parametrize("option", ["output", "error"])
def test_sruns_own_messages_go_to_the_scripts_errors_and_not_into_a_steps_file(tmp_path, monkeypatch, capfd, option):
    waits, fails = "srun: Job 7 step creation temporarily disabled, retrying\n", "srun: error: node1: task 0\n"

    def call(_words, merges_errors):
        def finish(out, err, _source):
            for text in (waits, f"0: ran srun: twice\n{fails}1: half a line"):
                (out if merges_errors else err)(text.encode())

        return SimpleNamespace(finish=finish, signals=set())

    monkeypatch.setattr(srun, "Call", call)
    monkeypatch.setattr(srun.ScriptSpec, "read", lambda: SimpleNamespace(has_slurm=True))
    monkeypatch.setattr(steps.StepRequest, "save", lambda *_: None)

    srun._run("srun0", [(option, "file")], steps.StepRequest([], {}, str(tmp_path), {}, {}, False, False, True), {})

    assert (tmp_path / "file").read_text() == "0: ran srun: twice\n1: half a line"
    assert capfd.readouterr().err == waits + fails
