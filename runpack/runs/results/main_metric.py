"""Which of a run's metrics says best how it went, and which way is better. Both are told by the metric's name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from runpack.base.regex import Regex
from runpack.credentials.names import words_of
from runpack.runs.results.clocks import is_clock

_LOWER = frozenset(
    "bce bpb bpc bpd brier ce cer ece eer err error fid kid loss losses lpips mae mape mse nll perplexity ppl regret "
    "rmse rmsle smape wer".split()
)
_HIGHER = frozenset(
    "acc accuracy ap auc auprc auroc bleu chrf cider correlation dice em iou likelihood matthews mcc meteor miou mrr "
    "ndcg pearson precision psnr recall return reward rewards rouge sacrebleu spearman spearmanr ssim "
    "success".split()
)
_HIGHER_AS_SPELT = Regex(r"mAP|(?i:(?<![a-z])(?:f1|r2|(?:map|top|pass|hits)[@_-]?\d+|exact[_ ]match|map$)(?!\d))")
# The spread of a score, or a setting that goes with a loss, has no better end.
_NEITHER = frozenset("coef coefficient lambda lr norm scale smoothing std stderr var variance weight".split())
_PROGRESS = frozenset("batch epoch epochs it iter iteration learning rank seed step steps".split())
_ONE_SIDED = frozenset({"precision", "recall"})  # and `precision: 16` is a setting
_SPLITS = {"val": 0, "valid": 0, "validation": 0, "eval": 0, "dev": 0, "test": 1}


def is_higher_better(name: str) -> bool | None:
    """None where the name does not tell. `dice_loss` is a loss, and `top1_error` an error."""
    words = set(words_of(name))
    if words & _NEITHER or is_clock(name):
        return None
    is_negated = bool(words & {"neg", "negative"})
    if words & _LOWER or {"cross", "entropy"} <= words:
        return None if is_negated else False
    is_plain_score = words - {*_SPLITS, "train", "mean", "best", "final"} == {"score"}  # an anomaly_score is none
    if words & _HIGHER or is_plain_score or _HIGHER_AS_SPELT.search(name):
        return None if is_negated else True
    return None


def main_metric(names: Iterable[str], declared: Sequence[str] = ()) -> str | None:
    """The first of `names` that the recipe declares, or else one on held-out data, with a score before a loss.

    For several runs, pass the names of all of them, so that one which most of them have is preferred.
    """
    counts = Counter(names)
    if chosen := next((name for name in declared if name in counts), None):
        return chosen

    def rank(name: str) -> tuple[int, ...]:
        words, direction = words_of(name), is_higher_better(name)
        split = min((_SPLITS[word] for word in words if word in _SPLITS), default=len(_SPLITS))
        return direction is None, split, -counts[name], bool(_ONE_SIDED & {*words}), not direction, len(words)

    scores = (name for name in counts if is_higher_better(name) is not None or not _is_bookkeeping(name))
    return min(scores, key=rank, default=None)


def _is_bookkeeping(name: str) -> bool:
    return is_clock(name) or not (_PROGRESS | _NEITHER).isdisjoint(words_of(name))
