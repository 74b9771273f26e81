"""What RUN stands for."""

import pytest

from runpack import Reporter, RunpackError
from runpack.job.flags import make_flags
from runpack.job.run_paths import with_pinned_runs
from runpack.recipe.site import Site
from runpack.runs import catalog, labels, lookup
from runpack.runs.home import Home
from runpack.runs.labels import Change
from tests.support.catalog import Catalog


class Notes(Reporter):
    def __init__(self):
        self.text = ""

    def note(self, message):
        self.text += message

    warn = note


@pytest.fixture
def runs(tmp_path, monkeypatch):
    made = Catalog(tmp_path)
    monkeypatch.chdir(made.project)
    made.find = lambda reference, guessing=None: lookup.find(reference, made.runs, guessing).record.id
    return made


def test_last_is_this_projects_newest_also_within_one_second(runs, monkeypatch):
    for run_id in ("ffffffff", "00000000", "88888888"):
        runs.add(run_id)
    runs.add("99999999", project=runs.other)
    (runs.project / "src").mkdir()
    monkeypatch.chdir("src")

    assert runs.find("last") == runs.find(None) == "88888888"


def test_last_never_stands_for_another_projects_run_in_silence(runs, monkeypatch, tmp_path):
    runs.add("99999999", project=runs.other)
    with pytest.raises(RunpackError, match=r"there are no runs of .*project"):
        runs.find("last", Notes())

    monkeypatch.chdir(tmp_path)
    with pytest.raises(RunpackError, match="99999999"):
        runs.find("last")
    assert runs.find("last", notes := Notes()) == "99999999"
    assert "newest of all" in notes.text


def test_a_work_tree_inside_another_is_a_project_of_its_own(runs, monkeypatch):
    runs.add("aaaaaaaa")
    (inner := runs.project / "trees/fix").mkdir(parents=True)
    (inner / ".git").write_text("gitdir: elsewhere")
    monkeypatch.chdir(inner)

    with pytest.raises(RunpackError, match="there are no runs of"):
        runs.find("last")


def test_last_does_not_skip_a_newer_run_whose_record_is_damaged(runs):
    runs.add("aaaaaaaa", created=1)
    runs.add("bbbbbbbb").folder.record.write_text("{")

    with pytest.raises(RunpackError, match="the last run may be one that cannot be read"):
        runs.find("last")


def test_a_shared_name_is_refused_with_the_ids_unless_the_command_only_looks(runs):
    for run_id in ("bbbbbbbb", "aaaaaaaa"):
        runs.add(run_id)

    with pytest.raises(RunpackError, match=r"(?s)lora could be any of 2 runs.*aaaaaaaa.*bbbbbbbb"):
        runs.find("lora")
    assert runs.find("lora", notes := Notes()) == "aaaaaaaa"
    assert "2 runs are called lora" in notes.text


def test_a_name_counts_only_in_its_project_or_outside_all(runs, monkeypatch, tmp_path):
    runs.add("aaaaaaaa", "base")
    runs.add("bbbbbbbb", "base", runs.other)
    runs.add("cccccccc", "theirs", runs.other)

    assert runs.find("base") == "aaaaaaaa"
    with pytest.raises(RunpackError, match=r"(?s)no such run.*cccccccc"):
        runs.find("theirs")
    monkeypatch.chdir(tmp_path)
    assert runs.find("theirs") == "cccccccc"


def test_a_job_id_finds_a_resumed_run_a_sweep_and_a_point(runs):
    runs.add("aaaaaaaa", jobs=["7", "70"], project=runs.other)
    runs.add("bbbbbbbb", "grid", points=[["8_0"], ["8_1", "9_1"]])

    found = [runs.find(text) for text in ("7", "70", "8", "8_1", "9", "grid.1", "last.0", "bbbb.1")]
    assert found == ["aaaaaaaa"] * 2 + ["bbbbbbbb"] + ["bbbbbbbb.1"] * 3 + ["bbbbbbbb.0", "bbbbbbbb.1"]


@pytest.mark.parametrize("text", ["4711", "cafe", "12"])
def test_what_could_be_two_runs_is_refused_even_for_a_look(runs, text):
    runs.add("4711aaaa", "cafe", jobs=["12"])
    runs.add("cafe0000", jobs=["4711", "12"])

    with pytest.raises(RunpackError, match="could be any of 2 runs"):
        runs.find(text, Notes())


def test_a_job_that_is_no_runs_is_not_taken_for_the_start_of_an_id(runs):
    runs.add("12aaaaaa")
    with pytest.raises(RunpackError, match="at least 4 characters"):
        runs.find("12")
    assert runs.find("12", Notes()) == "12aaaaaa"

    runs.add("bbbbbbbb", jobs=["12"])
    assert runs.find("12") == "bbbbbbbb"


@pytest.mark.parametrize("text", ["", "*", "lora.1", "lora/", "\0", "a" * 300, "aaaaaaaa." + "9" * 5000])
def test_nonsense_names_no_run(runs, text):
    runs.add("aaaaaaaa")

    with pytest.raises(RunpackError, match="no such run"):
        runs.find(text)


def test_a_record_keeps_the_runs_that_its_flags_meant_at_the_time(runs):
    runs.add("aaaaaaaa", "base", jobs=["5"])
    runs.add("bbbbbbbb")
    flags = make_flags(from_run="last", after=["5"])

    pinned = with_pinned_runs(flags, Home(Site(runs=str(runs.runs))))

    assert (pinned.from_run, pinned.after) == ("bbbbbbbb", ("aaaaaaaa",))


def test_labels_outlast_a_save_by_someone_who_read_the_record_earlier(runs):
    stale = runs.add("aaaaaaaa", tags=("old", "kept"))
    labels.append(stale.folder, Change(name="best", note="for the paper", added=("new",), removed=("old",)))
    stale.save()

    record = catalog.load(stale.folder).record
    assert (record.name, record.note, record.tags) == ("best", "for the paper", ("kept", "new"))


def test_a_point_has_its_sweeps_labels_and_its_own(runs):
    sweep = runs.add("aaaaaaaa", points=[[], []])
    labels.append(sweep.folder, Change(point=1, name="winner", added=("best",)))
    labels.append(sweep.folder, Change(name="grid", added=("paper",)))

    assert [(p.record.name, p.record.tags) for p in sweep.points()] == [
        ("grid", ("paper",)),
        ("winner", ("best", "paper")),
    ]
    assert (runs.find("grid"), runs.find("winner")) == ("aaaaaaaa", "aaaaaaaa.1")
