"""What a verdict makes of two runs' logs, and what is said of its cause and of the drift."""

import json
from dataclasses import replace

import pytest

from runpack.cli import verdict_view
from runpack.reproduction.log_lines import with_log_lines
from runpack.reproduction.reproduce import Reproduction
from runpack.reproduction.verdict import compare
from runpack.runs.catalog import Run
from runpack.runs.record import Flags, Shape
from runpack.runs.results import metrics
from tests.stack.system import CHECKOUT
from tests.support.experiments import drift, forge
from tests.unit.cli.test_first_format import said
from tests.unit.reproduction.test_verdict import LOSS, logs, outcome, recipe

ARCHIVE = CHECKOUT / "tests/fixtures/format-1/archive.tar"


@pytest.fixture
def judged(tmp_path_factory):
    """The result of `reproduce --json` for two runs that printed these texts, and each left other bytes in `file`."""

    def judge(*texts, file=None, rules=None, **facts):
        rules, outcomes = rules or recipe(metrics={}), []
        for text, digest in zip(texts, "ab", strict=True):
            ended = outcome(outputs=file and {file: digest}, flags=Flags(), **facts)
            run = Run(logs(tmp_path_factory.mktemp("run"), text), ended.record)
            outcomes.append(replace(ended, curves=metrics.read_curves(run, rules)))
        comparison = with_log_lines(compare(*outcomes, rules), *outcomes, run.folder, rules)
        return verdict_view.summary(Reproduction(outcomes[0].record, run, comparison, ()))

    return judge


@pytest.fixture
def differences(tmp_path, monkeypatch):
    """What `diff` says of an archive and a copy with these edits."""
    for name in ("RUNPACK_HOME", "HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))

    def found(**edits):
        other = forge(ARCHIVE, tmp_path / "other.tar", **edits)
        return drift(json.loads(said("diff", "--json", str(ARCHIVE), str(other), code=1)))

    return found


def test_text_that_differs_is_never_identical_and_a_seed_is_blamed_only_for_metrics_and_weights(judged):
    def result(*ignored):
        return judged(
            "says cat\n", "says dog\n", file="output/id", rules=recipe(metrics={}, compare={"exclude": ignored})
        )

    assert result()["verdict"] == "different" and "seed" not in result()["cause"]
    assert result("id")["verdict"] == "inconclusive" and "only the new log has: says dog" in result("id")["notes"]
    assert judged("says cat\nloss=0.5\n", "says dog\nloss=0.5\n")["verdict"] == "inconclusive"
    lenient = recipe(compare={"exclude": ["id", "log-text"]})
    assert judged("cat\nloss=0.5\n", "dog\nloss=0.5\n", file="output/id", rules=lenient)["verdict"] == "identical"


def test_a_declared_metric_with_no_values_is_never_identical(judged):
    result = judged(*["loss=tensor(0.25)\n"] * 2, rules=recipe(metrics={"loss": LOSS, "f1": r"f1=(\S+)"}))

    assert (result["verdict"], result["metrics"]["loss"]["compared"]) == ("inconclusive", 1)
    assert "neither run gave a value for f1" in result["notes"][0]


def test_a_tolerance_on_one_metric_forgives_the_other_printed_numbers(judged):
    texts = (f"loss={1 + x / 1e6} grad_norm={x}\n" for x in (0.25, 0.75))

    assert judged(*texts, rules=recipe(metrics={"loss": {"rtol": 1e-3}}))["verdict"] == "within_tolerance"


def test_other_weights_with_the_same_metrics_point_to_ranks_that_save_to_one_file(judged):
    shape = Shape(nodes=1, gpus_per_node=0, procs_per_node=2)

    result = judged("loss=0.5\n", "loss=0.5\n", file="work/project/model.pt", shape=shape)

    assert "look for ranks that save to the same file" in result["cause"]


def test_a_run_that_leaves_only_logs_is_inconclusive():
    logged = outcome(outputs={"work/project/job.log": "a"})

    result = compare(logged, logged, recipe(metrics={}))

    assert result.verdict == "inconclusive" and "nothing to compare" in result.notes[0]


@pytest.mark.parametrize(("ignored", "verdict"), [([], "inconclusive"), (["static"], "identical")])
def test_a_program_that_could_not_be_watched_leaves_doubt_until_it_is_ignored(judged, ignored, verdict):
    rules = recipe(compare={"exclude": ignored})

    assert judged("loss=1\n", "loss=1\n", rules=rules, home="/home/me", unwatched=("/p/static",))["verdict"] == verdict


def test_other_hardware_a_new_world_size_and_another_ending_are_each_called_out(differences):
    def edit(record):
        record["hardware"][0].update(gpus=["NVIDIA A100"], driver="535.104")
        record["shape"]["procs_per_node"] = 2
        record["state"] = "failed"

    found = differences(record=edit)

    assert "gpus: (none) -> NVIDIA A100" in found["hardware"] and "driver: (none) -> 535.104" in found["hardware"]
    assert "world size 1 -> 2" in found["shape"] and "global batch" in found["shape"]
    assert found["ending"].startswith("state: completed -> failed")


def test_diff_names_a_changed_package_and_layer(differences):
    def edit(manifest):
        manifest["image"].setdefault("packages", {})["extra"] = "1.2"
        manifest["image"]["layers"][0]["blob"] = manifest["image"]["base"]

    found = differences(manifest=edit)

    assert set(found) == {"packages", "image"} and "extra: (none) -> 1.2" in found["packages"]
