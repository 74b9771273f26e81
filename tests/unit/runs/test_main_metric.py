"""The metric that `ls` shows, and by which `compare` sorts."""

import pytest

from runpack.runs.results.main_metric import is_higher_better, main_metric

TRAINER = "loss grad_norm learning_rate epoch eval_loss eval_runtime eval_samples_per_second train_loss"


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (TRAINER, "eval_loss"),
        (f"{TRAINER} eval_precision eval_accuracy", "eval_accuracy"),
        ("train_acc test_acc val/loss", "val/loss"),
        ("precision top_k lr loss", "loss"),
        ("step epoch energy", "energy"),
        ("step lr tokens_per_second", None),
        ("val_acc val_loss val_loss", "val_loss"),
    ],
)
def test_a_result_on_held_out_data_comes_first(names, expected):
    assert main_metric(names.split()) == expected


def test_the_first_declared_metric_that_has_a_value_wins():
    assert main_metric(["val_acc", "energy", "loss"], ["missing", "loss", "energy"]) == "loss"


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("eval_f1 valAccuracy mAP50 rougeL top5 pass@1 eval/exact_match R2 mean_reward val_score f1_score", True),
        ("eval_loss dice_loss top1_error ppl cross_entropy WER brier_score", False),
        ("grad_norm reward_std loss_scale eval_runtime neg_mse entropy top_p layer2 epoch anomaly_score", None),
    ],
)
def test_the_name_tells_which_way_is_better(names, expected):
    assert {name: is_higher_better(name) for name in names.split()} == dict.fromkeys(names.split(), expected)
