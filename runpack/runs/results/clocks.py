"""Tells what a program measured of its own execution from what it computed."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from datetime import date, timedelta

from runpack.base.regex import Regex
from runpack.credentials.names import words_of
from runpack.runs.record import Record

# A result that is about time, such as mae_trip_duration, has one of these.
_SCORES = frozenset(
    "acc accuracy auc bleu ce correct dice err error errors f forecast iou label loss mae mape metric mse nll "
    "perplexity ppl precision pred predicted preds psnr r recall reward rmse rmsle score seed target true wer".split()
)
_ALWAYS = frozenset(
    "elapsed fps gflops hfu ips latency mfu mps qps runtime runtimes sps tflop tflops throughput timer timers "
    "timestamp timing timings took tps ups utilization vram wallclock walltime wps".split()
)
_SURELY = Regex(
    r"\bETA\b|(?i:(?:score|pred|prediction|evaluator|rollout)[\W_]time|[cg]pu[\W_](?:util|percent|usage)|tok_s\b|s/it\b)"
)
# These measure the execution only if every other word of the name is about the execution too.
_AMBIGUOUS = frozenset(
    "allocated clock created date datetime dt dur duration durations finished gb gib hour hours kb mb mem memory mib "
    "millis milliseconds mins minutes ms ns ram remaining reserved sec secs second seconds speed started time times "
    "ts updated".split()
)
# And these not even alone: a learning rate, a sum of squares, a class of pixels.
_WEAK = frozenset("eta rss wall".split())
_EXECUTION = frozenset(
    "a active all alloc allreduce and at available average avg backward batch batches begin build bwd bytes cache "
    "cached checkpoint comm compile complete completed compute consumed cost cpu cuda cum cumulative curr current "
    "data dataloader dataset decode delta device done during e each encode end epoch epochs est estimated eval "
    "evaluate exec fetch final finish first fit for forward free from full fwd gen generate global gpu host image "
    "images img in infer inference init io is it iter iters job last left load loader local loop max mean median "
    "min model net of on op opt optim optimizer overall p pass peak peaked per perf predict prefill prep preprocess "
    "process query rank read real request restore run running s sample samples save search set setup since solve "
    "spent stage stamp start startup stats std step steps stop sum sync system taken test the this to token tokens "
    "total train trial unix update usage used user utc val valid validate warmup was write".split()
)
_STEMS = tuple(word[:4] for word in _EXECUTION if len(word) > 2)  # for `training` and `evaluation`
_RATE = Regex(r"(?:(?<![a-z])per[\W_]?|/)(?:s|sec|second|min|minute)(?![a-z])|PerSec", re.IGNORECASE)
_UNIT = Regex(
    r"(?! (?:min|h|(?-i:S)) +[-\d.]+(?![\d.]| ?(?:s|min)))"  # a name with its number, as in `mean 0.5 min 0.1`
    r"[ ]?(?:(?:[nµum]?s|m?secs?|(?:milli)?seconds?|mins?|minutes?|h|hrs?|hours?|[kmgt]i?b|bytes|fps|[gt]flops?)"
    r"(?:/\w+)?|(?:\w+ ?)?(?:/|per )(?:s|sec|second|min|minute|hour)|(?:h ?\d+)?m ?[\d.]+s)(?![\w=:]|-[a-z])",
    re.IGNORECASE,
)
_SLACK = 3600  # seconds, for nodes whose clocks are off


@functools.lru_cache(maxsize=4096)
def is_clock(*names: str) -> bool:
    """Whether a field measures time, speed or memory. `names` are its own and those of the fields around it."""
    return not is_score(*names) and any(map(_measures_execution, names))


def may_be_clock(name: str) -> bool:
    """Whether a name that is not known to be a clock's could be one, as `kmeans_time` and `survival_time` could."""
    words = words_of(name)
    return words[-1:] == ["time"] or not (is_score(name) or _AMBIGUOUS.isdisjoint(words[-1:] + words[:1]))


def is_moment(name: str) -> bool:
    """Whether it names a point in time, which may be one in a recording as well as one of the run."""
    return not {"start", "begin", "end", "stop"}.isdisjoint(words_of(name)[:1])


def is_score(*names: str) -> bool:
    """Whether the innermost name that tells either way is that of a result."""
    for name in reversed(names):
        if not (_SCORES.isdisjoint(words_of(name)) or _SURELY.search(name)):
            return True
        if _measures_execution(name):
            return False
    return False


def unit_at_start(text: str) -> str:
    """The unit of time, speed or memory with which `text` begins, if any."""
    return unit[0] if (unit := _UNIT.match(text)) else ""


def _measures_execution(name: str) -> bool:
    words = set(words_of(name))
    if words & _ALWAYS or _RATE.search(name) or _SURELY.search(name):
        return True
    # A folder of TensorBoard's, as in time/collect.
    if (group := name.partition("/")[0]) != name and _measures_execution(group):
        return True
    others = words - _AMBIGUOUS - _WEAK - _EXECUTION
    is_candidate = bool(words & _AMBIGUOUS or (words & _WEAK and len(words) > 1))
    return is_candidate and all(word.endswith(("ing", "ation")) and word.startswith(_STEMS) for word in others)


@dataclass(frozen=True)
class Occasion:
    """What any two runs differ in: the run's id, when it ran, and on which machines and ports."""

    run_id: str = ""
    start: float = 0
    end: float = 0
    machines: tuple[str, ...] = ()
    ports: tuple[int, ...] = ()

    @classmethod
    def of(cls, record: Record) -> Occasion:
        moments = [record.created, *(moment for a in record.attempts for moment in (a.started, a.ended or a.started))]
        nodes = record.hardware
        facts = {fact for n in nodes for fact in (n.node, n.node.partition(".")[0], n.cpu, n.kernel, *n.gpus) if fact}
        machines = tuple(sorted(facts, key=lambda fact: (-len(fact), fact)))
        return cls(record.id, min(moments) - _SLACK, max(moments) + _SLACK, machines, record.ports)

    def is_now(self, number: float) -> bool:
        """Whether it is a moment of the run, in seconds or milliseconds since 1970."""
        return self.start < number < self.end or self.start < number / 1000 < self.end

    def timeless(self, text: str) -> str:
        """`text` without the run's id, the dates on which it ran with their times, and a logger's version number."""
        return self._mentions.sub("*", self._without_ports(text))

    def placeless(self, text: str) -> str:
        """`text` without the run's id and the names of its nodes and their hardware."""
        for fact in (self.run_id, *self.machines):
            if fact and fact in text:
                text = re.sub(rf"(?<![^\W_]){re.escape(fact)}(?![^\W_])", "*", text)
        return self._without_ports(text)

    def _without_ports(self, text: str) -> str:
        """Only after an address or the word `port`, since a count of steps may come to the same number."""
        for port in map(str, self.ports):
            if port in text:
                text = re.sub(
                    rf"(?:\d+(?:\.\d+){{3}}\W{{1,4}}|localhost:|((?i:port)\W{{1,4}})){port}(?!\d)", r"\1*", text
                )
        return text

    @functools.cached_property
    def _mentions(self) -> re.Pattern[str]:
        first, last = (date.fromtimestamp(min(max(moment, 0), 1e10)) for moment in (self.start, self.end))
        days = [first + timedelta(days) for days in range(-1, min((last - first).days, 3650) + 2)]  # any time zone
        dates = "|".join(f"{day:%Y~%m~%d|%d~%m~%Y|%m~%d~%Y|%b ?%d}" for day in days).replace("~", "[-_/.]?")
        short = "|".join(f"{day:(?:%y)?%m-?%d}" for day in days)  # a date only if a time follows
        time = r"[-_/T ]\d\d[-_:]?\d\d(?:[-_:]?\d\d(?:[.,]\d+)?)?"
        moment = rf"(?<!\d)(?:(?:{dates})(?:{time})?|(?:{short}){time})(?!\d)"
        return re.compile("|".join(filter(None, [re.escape(self.run_id), moment, r"(?<=/version_)\d+"])))
