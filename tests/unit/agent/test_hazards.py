"""The real agent and library, with a folder that stands for the host and a register that all runs share."""

import os
import time
from pathlib import Path

import pytest

from runpack.agent.watcher.spec import Area, Holder, WatchSpec
from runpack.runs import unfrozen
from runpack.runs.folder import RunFolder
from runpack.runs.writers import Register
from tests.stack import wait_for
from tests.support.watched import RAW_SAVE
from tests.unit.agent.conftest import Node

COARSE_CLOCK = 5  # Linux's CLOCK_REALTIME_COARSE
PRELUDE = "import os, shutil, subprocess, sys, time\nfrom pathlib import Path\nhost = Path(sys.argv[1])\n"
SAVE = "(host / 'best.pt').write_text(os.environ['RESULT'])"
BY_RENAME = "new = host / f'{os.getpid()}.tmp'; new.write_text(os.environ['RESULT']); new.replace(host / 'best.pt')"


class Machine:
    def __init__(self, root, compiled_agent):
        self.root, self.host, self.register = root, root / "host", Register(root / "register")
        for folder in (self.host / "shared", self.host / "home", root / "register/open", root / "register/ended"):
            folder.mkdir(parents=True)
        self.nodes, self._agent = {}, compiled_agent

    def plan(self, name, source, env=None, **facts):
        """Submit a run, or another attempt of it."""
        if name not in self.nodes:
            node = self.nodes[name] = Node(self.root / name, self._agent)
            (node.root / "claims").symlink_to(self.register.path / "open")
            (node.root / "ended").symlink_to(self.register.path / "ended")
            (node.root / ".runpack/unfrozen").mkdir(parents=True)
            (node.root / "unfrozen").symlink_to(".runpack/unfrozen")
        node, now = self.nodes[name], later()
        places = {self.host: Holder.HOST, self.host / "shared": Holder.SHARED, node.root / "work": Holder.CODE}
        areas = [Area(str(place), holder, str(place)) for place, holder in places.items()]
        spec = WatchSpec(areas, str(self.host / "home"), True, True, now, name, [], created=now)._replace(**facts)
        node.plan(PRELUDE + source, str(self.host), watch=spec, variables={"RESULT": f"of {name}"} | (env or {}))
        later()
        return node

    def start(self, name):
        os.utime(self.nodes[name].root / "attempt/settings.json")  # the job script copies it
        (self.register.path / "ended" / name).unlink(missing_ok=True)
        return self.nodes[name].start()

    def finish(self, name, task=None, stays_live=False):
        """Returns the cause for which the agent stopped it, and its output."""
        node = self.nodes[name]
        code, output = node.finish(task or self.start(name))
        if not stays_live:
            self.register.note_end(name, later())
        cause = node.report("main.failure").get("cause") if code else None
        assert bool(cause) == bool(code) and "warning" not in output, output
        return cause, output

    def run(self, name, source, stays_live=False, **facts):
        self.plan(name, source, **facts)
        return self.finish(name, stays_live=stays_live)[0]

    def write(self, name, text):
        (self.host / name).parent.mkdir(parents=True, exist_ok=True)
        (self.host / name).write_text(text)
        (self.host / name).chmod(0o755)

    def kept(self, name):
        copies = unfrozen.kept(RunFolder(self.nodes[name].root))
        return {os.path.relpath(path, self.host): copy.read_text() for path, copy in copies.items()}


def later():
    """A moment that lies between the times of the files written before and after, which have a coarse clock."""
    time.sleep(0.012)
    moment = time.time()
    time.sleep(0.012)
    wait_for(lambda: time.clock_gettime(COARSE_CLOCK) > moment, 60, "a tick, which a busy machine delays")
    return moment


@pytest.fixture
def machine(tmp_path, compiled_agent):
    return Machine(tmp_path, compiled_agent)


@pytest.mark.parametrize(
    "save",
    [
        SAVE,
        BY_RENAME,
        RAW_SAVE + "os.chdir(host); save('best.pt', os.environb[b'RESULT'])",
        "(host / 'best.pt').unlink(missing_ok=True); " + SAVE,
        "Path('x').write_text(os.environ['RESULT']); subprocess.run(['cp', 'x', host / 'best.pt'])",
        "os.system(f'printf %s \"$RESULT\" >{host}/best.pt')",
    ],
)
def test_a_point_of_a_sweep_stops_before_it_replaces_the_result_of_one_that_has_ended(machine, save):
    assert machine.run("a.0", save) is None
    machine.plan("a.1", f"{save}\nprint('went on')")
    cause, output = machine.finish("a.1")

    assert (cause, (machine.host / "best.pt").read_text()) == ("shared_result", "of a.0")
    assert f"{machine.host}/best.pt, a result of run a.0" in output and "went on" not in output


def test_a_refused_rename_leaves_the_run_its_own_version(machine):
    machine.run("a.0", BY_RENAME)
    machine.run("a.1", BY_RENAME)
    assert [file.read_text() for file in (machine.root / "a.1/output").rglob("best.pt")] == ["of a.1"]


@pytest.mark.parametrize(
    ("is_live", "has_overlapped", "facts", "is_stopped"),
    [
        (True, True, {}, True),
        (False, True, {}, True),
        (False, False, {}, False),
        (False, True, {"awaited": ["a"]}, False),
        (False, False, {"awaited": ["a"], "rivals": ["a"]}, True),
    ],
    ids=["live", "ended while this one waited", "ended before", "awaited", "parent"],
)
def test_only_the_files_of_concurrent_runs_and_ancestors_are_guarded(
    machine, is_live, has_overlapped, facts, is_stopped
):
    before = later()
    machine.run("a", SAVE, stays_live=is_live)
    cause = machine.run("b", SAVE, **facts, **({"created": before} if has_overlapped else {}))
    assert (cause, (machine.host / "best.pt").read_text()) == (
        ("shared_result", "of a") if is_stopped else (None, "of b")
    )


def test_of_runs_that_create_a_file_at_the_same_moment_one_goes_on(machine):
    names = ["a", "b", "c", "d"]
    os.mkfifo(machine.root / "gate")
    gate = os.open(machine.root / "gate", os.O_RDWR)
    for name in names:
        machine.plan(name, f"gate = open('{machine.root}/gate'); Path('ready').touch(); gate.read()\n{SAVE}")
    tasks = {name: machine.start(name) for name in names}
    wait_for(lambda: len(list(machine.root.glob("*/work/ready"))) == len(names), 60, "all runs at the gate")
    os.close(gate)

    [winner] = [name for name, task in tasks.items() if not machine.finish(name, task, stays_live=True)[0]]
    assert (machine.host / "best.pt").read_text() == f"of {winner}"


def test_what_runs_are_meant_to_share_is_no_hazard(machine):
    source = """
import sqlite3
for name in ('shared/index.json', 'home/.cache/x/y.bin', 'home/.config/z.json', 'hf/hub/m/refs', 'data.lock',
             'cached_train_128', 'train.txt.cache', 'mlruns/0/meta.yaml', 'declared/model.bin', 'scratch.tmp'):
    (host / name).parent.mkdir(parents=True, exist_ok=True)
    (host / name).write_text(os.environ['RESULT'])
(host / 'scratch.tmp').unlink()
with open(host / 'all.csv', 'a') as file:
    file.write(os.environ['RESULT'] + '\\n')
with sqlite3.connect(host / 'study.db') as study:
    study.execute('create table if not exists t (x)')
    study.execute('insert into t values (1)')
(host / 'new').write_text('the same'); (host / 'new').replace(host / 'vocabulary.txt')
(host / 'link').symlink_to(os.environ['RESULT']); (host / 'link').replace(host / 'latest')
"""
    facts = {"env": {"HF_HOME": f"{machine.host}/hf"}, "own_outputs": [f"{machine.host}/declared"], "stays_live": True}
    assert [machine.run(name, source, **facts) for name in ("a.0", "a.1")] == [None, None]
    assert (machine.host / "all.csv").read_text() == "of a.0\nof a.1\n"


def test_a_run_replaces_its_own_files_in_any_attempt_and_keeps_those_that_it_writes_again(machine):
    again = f"{SAVE}\n(host / 'best.pt').unlink()\n{SAVE}"
    assert [machine.run("a.0", again), machine.run("a.0", again), machine.run("a.1", SAVE)] == [
        None,
        None,
        "shared_result",
    ]


def test_a_second_rename_is_judged_although_the_first_lost_nothing(machine):
    machine.run("a.0", BY_RENAME)
    assert machine.run("a.1", f"os.environ['RESULT'] = 'of a.0'; {BY_RENAME}\nos.environ['RESULT'] = 'x'; {BY_RENAME}")
    assert (machine.host / "best.pt").read_text() == "of a.0"


def test_a_file_is_free_once_it_is_moved_away_or_its_run_is_removed(machine):
    machine.run("a.0", SAVE)
    (machine.host / "best.pt").rename(machine.host / "first.pt")
    assert machine.run("a.1", SAVE) is None
    machine.register.forget(lambda run: run in ("a.0", "a.1"))
    assert list(machine.register.path.glob("open/*/*")) == []
    assert machine.run("a.2", SAVE) is None


def test_the_files_of_a_folder_that_was_renamed_into_place_are_guarded(machine):
    machine.run("a.0", "(host / 'tmp').mkdir(); (host / 'tmp/w').write_text('1'); (host / 'tmp').rename(host / 'last')")
    assert machine.run("a.1", "shutil.rmtree(host / 'last')") == "shared_result"
    assert (machine.host / "last/w").exists()


def test_data_that_runs_derive_from_its_neighbour_may_be_written_again_if_it_comes_out_the_same(machine):
    machine.write("train.txt", "words")
    derive = "(host / 'train.npy').write_text({})"
    assert [machine.run(name, derive.format("'ids'")) for name in ("a.0", "a.1")] == [None, None]
    assert list((machine.root / "a.1/output").iterdir()) == []

    assert machine.run("a.2", derive.format("'other'")) == "shared_result"
    assert [file.read_text() for file in (machine.root / "a.2/output").rglob("train.npy")] == ["ids"]


def test_a_flood_of_files_takes_few_claims_and_leaves_the_model_guarded(machine):
    flood = "for n in range(1500): (host / f'{os.getpid()}-{n}.png').write_text('x')\n"
    flood += (
        "import tempfile\nfor n in range(600): os.replace(tempfile.mkstemp(dir=host)[1], host / str(os.getpid()))\n"
    )
    assert [machine.run(name, flood + SAVE) for name in ("a.0", "a.1")] == [None, "shared_result"]
    assert len(list(machine.register.path.glob("open/files/*"))) < 250


LOADS = {
    "module": ("lib/helper.py", "print('old')", "sys.path.append(f'{host}/lib'); import helper"),
    "script": ("tools/x.sh", "echo old", "subprocess.run(['bash', host / 'tools/x.sh'])"),
    "program": ("tools/x", "#!/bin/sh\necho old", "os.system(f'{host}/tools/x')"),
    "in a mount": ("shared/net.py", "print('old')", "sys.path.append(f'{host}/shared'); import net"),
}


@pytest.mark.parametrize(("name", "text", "load"), LOADS.values(), ids=LOADS)
def test_unfrozen_code_is_kept_with_the_run_and_stops_it_if_it_has_changed(machine, name, text, load):
    machine.write(name, text)
    for run in ("a", "b"):  # the second finds Python's bytecode
        assert machine.run(run, load) is None
        assert machine.kept(run) == {name: text}

    machine.plan("c", load)
    machine.write(name, text.replace("old", "fresh"))
    cause, output = machine.finish("c")
    assert cause == "unfrozen_code" and f"{machine.host}/{name}" in output and "fresh" not in output


def test_unfrozen_code_that_changes_while_the_run_goes_on_or_before_its_resume_stops_it(machine):
    machine.write("x.sh", "echo old")
    call = "subprocess.run(['bash', host / 'x.sh'])\n"
    node = machine.plan("a", f"{call}Path('ready').touch()\nwhile not os.path.exists('go'): time.sleep(0.01)\n{call}")
    task = machine.start("a")
    wait_for((node.root / "work/ready").exists, 60, "the first call")
    machine.write("x.sh", "echo fresh")
    (node.root / "work/go").touch()
    cause, output = machine.finish("a", task)
    assert cause == "unfrozen_code" and "fresh" not in output

    assert machine.run("a", call) == "unfrozen_code"
    machine.write("x.sh", "echo old")
    assert machine.run("a", call) is None


@pytest.mark.parametrize("is_link", [True, False])
def test_a_folder_of_code_that_is_swapped_for_an_older_one_stops_the_run(machine, is_link):
    for version in ("v1", "v2"):
        machine.write(f"{version}/helper.py", "")

    def install(version):
        (machine.host / "lib").symlink_to(version) if is_link else (machine.host / version).rename(machine.host / "lib")

    install("v1")
    machine.plan("a", LOADS["module"][2])
    (machine.host / "lib").rename(machine.host / "former")
    install("v2")
    later()
    assert machine.finish("a")[0] == "unfrozen_code"


def test_code_that_the_run_or_a_cache_generates_is_exempt_in_later_attempts_too(machine):
    generate = """
(host / 'made').mkdir(); (host / 'shared/kernel.py').write_text('')
for n in range(300): (host / f'made/m{n}.py').write_text('')
os.system(f'echo true >>{host}/job.sh')
"""
    load = "sys.path += [f'{host}/{x}' for x in ('made', 'shared', 'home/.cache/hub')]\nimport m299, kernel, hubconf\n"
    load += "subprocess.run(['sh', host / 'job.sh'], check=True)"
    submitted = later()
    machine.write("home/.cache/hub/hubconf.py", "")
    facts = {"submitted": submitted, "created": submitted}
    assert [machine.run("a", generate + load, **facts), machine.run("a", load, **facts)] == [None, None]
    assert machine.kept("a") == {}


def start_in_script(shell, line):
    return f"Path('s.sh').write_text('{line}\\necho went on'); subprocess.run(['{shell}', 's.sh'], capture_output=True)"


@pytest.mark.parametrize("shell", ["bash", "dash"])
@pytest.mark.parametrize("line", ["N=$(scorer .n)", "scorer 2>/dev/null", "echo | scorer | cat", "timeout 99 scorer"])
def test_a_script_that_starts_a_missed_program_fails_the_run(machine, shell, line):
    machine.plan("a", start_in_script(shell, line) + "\nprint('trained')", lacking="jq/scorer")
    cause, output = machine.finish("a")
    assert cause == "missed" and "could not start scorer" in output and "trained" not in output


def test_a_command_whose_failure_nobody_handles_fails_the_run(machine):
    assert machine.run("a", "os.system('scorer x')", lacking="scorer") == "missed"


def test_probes_and_programs_that_the_host_lacks_too_fail_no_run(machine):
    probes = "command -v scorer; type scorer; which scorer; hash scorer 2>/dev/null; nowhere"
    source = f"""
{start_in_script("bash", probes)}
{start_in_script("dash", probes)}
shutil.which('scorer') or print('scorer: not found', file=sys.stderr)
subprocess.getoutput('scorer --version')
try:
    subprocess.run(['scorer'])
except OSError:
    pass
"""
    assert machine.run("a", source, lacking="scorer") is None
    assert machine.run("b", start_in_script("bash", "scorer"), lacking=None) is None


@pytest.mark.parametrize("shell", ["bash", "dash"])
def test_a_program_that_a_script_names_by_its_path_is_reported_for_the_host_to_judge(machine, shell):
    assert machine.run("a", start_in_script(shell, "./added.sh"), lacking="") is None
    [report] = machine.nodes["a"].reports.glob("main.*.not-started")
    assert Path(report.read_text()) == machine.root / "a/work/added.sh"
