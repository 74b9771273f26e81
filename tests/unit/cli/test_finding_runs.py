"""`ls`, `tag`, `cancel`, `rm`, `logs` and the shell's completion, on run folders that no job made."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from runpack import RunpackError
from runpack.cli import application
from runpack.runs import events
from runpack.runs.record import Flags
from tests.stack.system import CHECKOUT
from tests.support.catalog import CREATED, Catalog


@pytest.fixture
def runs(tmp_path, monkeypatch):
    made = Catalog(tmp_path)
    monkeypatch.chdir(made.project)
    for name, value in {"RUNPACK_HOME": made.home, "HOME": made.home, "XDG_CONFIG_HOME": made.home}.items():
        monkeypatch.setenv(name, str(value))
    return made


def runpack(*words, answer=None):
    done = CliRunner().invoke(application(list(words)), words, input=answer, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def listed(*words, key="id"):
    return [row[key] for row in json.loads(runpack("ls", "--json", *words))]


def test_ls_shows_this_projects_runs_in_the_order_of_their_submission(runs):
    for run_id, project in (("ffffffff", runs.project), ("99999999", runs.other), ("00000000", runs.project)):
        runs.add(run_id, project=project)

    assert (listed(), listed("--all")) == (["ffffffff", "00000000"], ["ffffffff", "99999999", "00000000"])
    assert str(runs.other) in runpack("ls", "--all")


def test_ls_shows_the_commit_what_differs_and_the_main_metric(runs):
    def add(run_id, rate, **facts):
        origin = {"command": f"python train.py --epochs 3 --lr {rate}".split(), "commit": "c0ffee42" * 5}
        runs.add(run_id, origin=origin | {"is_dirty": rate == "1e-4"}, **facts)

    add("aaaaaaaa", "1e-3", params={"seed": 1, "rank": 8}, metrics={"loss": 0.1, "eval_loss": 0.25})
    add("bbbbbbbb", "1e-4", params={"seed": 2, "rank": 8}, metrics={"loss": "nan"}, note="two\nlines\x1b[2J")

    assert [row.split()[5:] for row in runpack("ls").splitlines()[1:]] == [
        ["c0ffee4", "--lr=1e-3", "seed=1", "eval_loss=0.25", "-"],
        ["c0ffee4+", "--lr=1e-4", "seed=2", "loss=nan", "two", "lines\\x1b[2J"],
    ]


def test_ls_shows_what_a_lone_run_was_given(runs):
    runs.add("aaaaaaaa", params={"lr": 1, "rank": 8}, flags=Flags(params={"lr": "1.0"}, arguments=("--fast",)))

    assert listed(key="changed") == [{"lr": "1.0", "--fast": None}]


def test_a_sweeps_row_has_its_axes_and_its_best_completed_point(runs):
    sweep = runs.add("aaaaaaaa", points=[[]] * 4)
    results = ((0.5, "completed"), ("nan", "completed"), (0.2, "completed"), (0.1, "failed"))
    for index, (point, (loss, state)) in enumerate(zip(sweep.points(), results, strict=True)):
        facts = {"metrics": {"loss": loss}, "point": {"seed": index}, "state": state}
        point.folder.record.write_bytes(point.record.model_copy(update=facts).to_json())
    runpack("tag", "last.2", "best")

    assert "seed=0,1,2,3  loss=0.2 (best: .2)" in runpack("ls")
    assert listed("--tag", "best") == ["aaaaaaaa.2"]


def test_ls_filters_by_tag_state_and_date(runs):
    runs.add("aaaaaaaa", created=CREATED - 40 * 86_400, tags=("a", "b"))
    runs.add("bbbbbbbb", tags=("a",), state="failed")
    shown = runpack("ls").splitlines()[2].split()[3:5]

    assert listed("--tag", "a", "--tag", "b") == listed("--until", "2026-12-01") == ["aaaaaaaa"]
    assert listed("--state", "failed,timeout") == ["bbbbbbbb"]
    for moment in (shown[0], " ".join(shown)):
        assert listed("--since", moment, "--until", moment) == ["bbbbbbbb"]
    assert listed("--since", "5000w") == listed()
    for words, message in ((("--state", "faild"), 'mean "failed"'), (("--since", "30.12."), "is not a date")):
        with pytest.raises(RunpackError, match=message):
            runpack("ls", *words)


def test_compare_refuses_an_unknown_kind_of_picture(runs):
    with pytest.raises(RunpackError, match="unknown kind of picture"):
        runpack("compare", "--plot", "plot.jpg")


def test_tag_changes_tags_name_and_note(runs):
    runs.add("aaaaaaaa", tags=("draft",), note="old")
    runpack("tag", "lora", "paper", "v2", "--remove", "draft", "--name", "best")
    runpack("tag", "--note", "")

    assert [listed(key=key)[0] for key in ("name", "tags", "note")] == ["best", ["paper", "v2"], ""]
    with pytest.raises(RunpackError, match='has no tag "papre"'):
        runpack("tag", "best", "--remove", "papre")


def test_cancel_stops_several_or_none_if_one_is_unclear(runs):
    live = [runs.add(run_id * 8, name, state="pending") for run_id, name in zip("abcd", "wxyy", strict=True)]
    for run in live:
        events.append(run.folder, "launched", "another-host", "1", "1")

    with pytest.raises(RunpackError, match="y could be any of 2 runs"):
        runpack("cancel", "w", "y")
    assert not events.read(live[0].folder).is_cancelled
    runpack("cancel", "w", "last")
    assert [events.read(run.folder).is_cancelled for run in live] == [True, False, False, True]


def test_rm_deletes_several_or_none_if_one_is_unclear(runs):
    for run_id, name in zip("abcde", "wxyyz", strict=True):
        runs.add(run_id * 8, name)

    for words in (["w", "y"], []):
        with pytest.raises(RunpackError):
            runpack("rm", "--yes", *words)
    runpack("rm", "--yes", "w", "x")
    runpack("rm", answer="y\n")
    assert listed() == ["cccccccc", "dddddddd"]


def test_rm_takes_no_run_that_lies_inside_another_whether_it_is_listed_or_not(runs):
    outer, inner = (runs.add(letter * 8).folder.path for letter in "ab")
    inner.rename(outer / "inner")
    inner.symlink_to(outer / "inner")

    for forget in (lambda: None, inner.unlink):
        forget()
        with pytest.raises(RunpackError, match=r"holds another run, in .*/inner"):
            runpack("rm", "--yes", "--force", str(outer))
    runpack("rm", "--yes", str(outer), str(outer / "inner"))
    assert not outer.exists()


def test_rm_orphans_no_run_that_continued_another_or_was_given_its_outputs(runs):
    first = runs.add("aaaaaaaa").folder
    runs.add("bbbbbbbb", parent="aaaaaaaa")
    runs.add("cccccccc", flags=Flags(paths={"data": str(first.output)}))

    with pytest.raises(RunpackError, match="could not be repeated without it") as refusal:
        runpack("rm", "--yes", "aaaaaaaa")

    assert sorted(refusal.value.message.split()[-2:]) == ["bbbbbbbb", "cccccccc"]
    runpack("rm", "--yes", "--force", "aaaaaaaa")
    assert listed() == ["bbbbbbbb", "cccccccc"]


@pytest.mark.parametrize(
    "text", ["", "\n", "a\n\nb", "a\n" * 9000, "x" * 8191 + "\n" + "y" * 20_000 + "\nz\n"], ids=len
)
def test_the_tail_of_a_log_is_its_last_lines(runs, text):
    log = runs.add("aaaaaaaa").folder.log
    log.parent.mkdir()
    log.write_text(text)

    for count in (0, 1, 2, 5000):
        assert runpack("logs", "--tail", str(count)) == "".join(text.splitlines(True)[-count:] if count else [])


def test_the_tail_of_a_rank_spans_its_steps(runs):
    folder = runs.add("aaaaaaaa").folder
    folder.rank_logs.mkdir(parents=True)
    for step in ("prepare", "train"):
        events.append(folder, "step", step)
        (folder.rank_logs / f"{step}.0.log").write_text(f"{step} 1\n{step} 2\n")

    assert runpack("logs", "--rank", "0", "-n", "3") == "prepare 2\ntrain 1\ntrain 2\n"


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("sta", "status"),
        ("status ", "last lora 0123abcd fedc0000"),
        ("run bundle.tar --from l", "last lora"),
        ("rm lora l", "last lora lab.tar"),
        ("ls --tag ", "paper"),
    ],
)
def test_bash_completes_commands_and_this_projects_runs(runs, tmp_path, line, offers):
    runs.add("fedc0000", "$(touch x)")
    runs.add("0123abcd", tags=("paper",))
    runs.add("99999999", "llama", runs.other)
    (runs.project / "lab.tar").touch()
    (program := tmp_path / "runpack").write_text(f"#!{sys.executable}\nfrom runpack.cli import main\nmain()")
    program.chmod(0o755)
    script = """
        eval "$(runpack --show-completion)"
        COMP_WORDS=(runpack "$@") COMP_CWORD=$#
        $(complete -p runpack | grep -o '_\\w*') runpack
        echo "${COMPREPLY[@]}"
    """
    env = os.environ | {"PATH": f"{tmp_path}:{os.defpath}", "PYTHONPATH": str(CHECKOUT)}

    done = subprocess.run([shutil.which("bash"), "-c", script, "-", *line.split(" ")], env=env, capture_output=True)

    assert (done.stdout.decode().split(), done.stderr) == (offers.split(), b"")
