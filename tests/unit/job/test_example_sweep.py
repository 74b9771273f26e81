"""The system tests train one point of recipes/sweep-pipeline."""

from runpack.job.plan import params
from tests.stack.system import CHECKOUT
from tests.support.planning import load


def test_each_point_has_the_batch_size_of_its_model(tmp_path):
    recipe = load(tmp_path, (CHECKOUT / "recipes/sweep-pipeline/runpack.yaml").read_text())

    points = params.sweep_points(recipe, params.read_overrides(recipe, {"examples": "200"}))

    assert [(point["model"]["name"], str(point["model"]["batch"])) for point in points] == [
        ("narrow", "16"),
        ("wide", "8"),
    ]
