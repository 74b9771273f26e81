"""Tells what a program measured of its own execution from what it computed."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from datetime import date, timedelta

from runpack.credentials.names import words_of
from runpack.runs.record import Record

# A result that is about time, such as mae_trip_duration, has one of these.
_SCORES = frozenset(
    "acc accuracy auc bleu ce correct err error errors f forecast label loss mae mape metric mse nll perplexity ppl "
    "precision pred predicted preds r recall reward rmse rmsle score target true".split()
)
_ALWAYS = frozenset(
    "elapsed eta fps gflops hfu latency mfu mps qps rss runtime runtimes sps tflop tflops throughput timer timers "
    "timestamp timing timings took tps utilization vram wall wallclock walltime wps".split()
)
# These measure the execution only if every other word of the name is about the execution too.
_AMBIGUOUS = frozenset(
    "allocated clock created date datetime dt dur duration durations finished gb gib hours kb mb mem memory mib "
    "millis milliseconds mins minutes ms ns ram remaining reserved sec secs second seconds speed started time times "
    "ts updated".split()
)
_EXECUTION = frozenset(
    "a active all alloc allreduce and at available average avg backward batch batches begin build bwd bytes cache "
    "cached checkpoint comm compile complete completed compute cost cpu cuda cum cumulative curr current data "
    "dataloader dataset decode delta device done during e each encode end epoch epochs est estimated eval evaluate "
    "exec fetch final finish first fit for forward free from full fwd gen generate global gpu host img in infer "
    "inference init io is it iter iters job last left load loader local loop max mean median min model net of on op "
    "opt optim optimizer overall p pass peak peaked per perf predict prefill prep preprocess process query rank read "
    "real request restore run running s sample samples save search set setup since solve spent stage stamp start "
    "startup stats std step steps stop sum sync system taken test the this to token tokens total train trial unix "
    "update usage used user utc val valid validate warmup was write".split()
)
_RATE = re.compile(r"(?:(?<![a-z])per[\W_]?|/)(?:s|sec|second|min|minute|h|hr|hour)(?![a-z])|PerSec", re.IGNORECASE)
_UNIT = re.compile(
    r"[ ]?(?:(?:[nµum]?s|m?secs?|(?:milli)?seconds?|mins?|minutes?|h|hrs?|hours?|[kmgt]i?b|bytes|fps|[gt]flops?)"
    r"(?:/\w+)?|(?:\w+ ?)?(?:/|per )(?:s|sec|second|min|minute|hour)|m ?[\d.]+s)(?![\w=:])",
    re.IGNORECASE,
)
_SLACK = 3600  # seconds, for nodes whose clocks are off


@functools.lru_cache(maxsize=4096)
def is_clock(*names: str) -> bool:
    """Whether a field measures time, speed or memory. `names` are its own and those of the fields around it."""
    return not is_score(*names) and any(map(_measures_execution, names))


def is_score(*names: str) -> bool:
    """Whether the innermost name that tells either way is that of a result."""
    for name in reversed(names):
        if not _SCORES.isdisjoint(words_of(name)):
            return True
        if _measures_execution(name):
            return False
    return False


def unit_at_start(text: str) -> str:
    """The unit of time, speed or memory with which `text` begins, if any."""
    return unit[0] if (unit := _UNIT.match(text)) else ""


def _measures_execution(name: str) -> bool:
    words = set(words_of(name))
    if words & _ALWAYS or _RATE.search(name):
        return True
    # A folder of TensorBoard's, as in time/collect.
    if (group := name.partition("/")[0]) != name and _measures_execution(group):
        return True
    others = words - _AMBIGUOUS - _EXECUTION
    return bool(words & _AMBIGUOUS) and all(word.endswith(("ing", "ation")) for word in others)


@dataclass(frozen=True)
class Occasion:
    """What any two runs differ in: the run's id, when it ran, and on which machines."""

    run_id: str = ""
    start: float = 0
    end: float = 0
    machines: tuple[str, ...] = ()

    @classmethod
    def of(cls, record: Record) -> Occasion:
        moments = [record.created, *(moment for a in record.attempts for moment in (a.started, a.ended or a.started))]
        nodes = record.hardware
        facts = {fact for n in nodes for fact in (n.node, n.node.partition(".")[0], n.cpu, n.kernel, *n.gpus) if fact}
        machines = tuple(sorted(facts, key=lambda fact: (-len(fact), fact)))
        return cls(record.id, min(moments) - _SLACK, max(moments) + _SLACK, machines)

    def is_now(self, number: float) -> bool:
        """Whether it is a moment of the run, in seconds or milliseconds since 1970."""
        return self.start < number < self.end or self.start < number / 1000 < self.end

    def timeless(self, text: str) -> str:
        """`text` without the run's id, the dates on which it ran with their times, and a logger's version number."""
        return self._mentions.sub("*", text)

    def placeless(self, text: str) -> str:
        """`text` without the run's id and the names of its nodes and their hardware."""
        for fact in (self.run_id, *self.machines):
            if fact and fact in text:
                text = re.sub(rf"(?<![^\W_]){re.escape(fact)}(?![^\W_])", "*", text)
        return text

    @functools.cached_property
    def _mentions(self) -> re.Pattern[str]:
        first, last = (date(1970, 1, 1) + timedelta(seconds=moment) for moment in (self.start, self.end))
        days = [first + timedelta(days) for days in range(-1, min((last - first).days, 3650) + 2)]  # any time zone
        dates = "|".join(f"{day:%Y[-_/.]?%m[-_/.]?%d|%b ?%d}" for day in days)
        moment = rf"(?<!\d)(?:{dates})(?:[-_/T ]\d\d[-_:]?\d\d(?:[-_:]?\d\d(?:[.,]\d+)?)?)?(?!\d)"
        return re.compile("|".join(filter(None, [re.escape(self.run_id), moment, r"(?<=/version_)\d+"])))
