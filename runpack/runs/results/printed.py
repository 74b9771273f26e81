"""Finds the named numbers in a program's output, with no configuration.

A log repeats a few lines with other digits. So each line is reduced to its form, in which every digit is 0,
and each form is analysed once.
"""

from __future__ import annotations

import codecs
import functools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from runpack.base.regex import Regex
from runpack.credentials.names import may_be_secret, words_of
from runpack.runs.results.clocks import Occasion, is_clock, is_score, unit_at_start

_LONGEST_LINE = 1 << 20  # a longer one is read as several
_LONGEST_REMEMBERED = 1000
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
# In a repr, or of a pointer's length: other hex may be a checksum. The literal comes first for a fast search.
_ADDRESS = Regex(r"0x(?:(?<= at 0x)[0-9a-f]+|(?<![\w.]0x)[0-9a-f]{12}\b)")
_ESCAPE = Regex(r"\x1b\[[0-9;?]*[A-Za-z]|\x08")
# What libraries say of the machine and of themselves.
_CHATTER = Regex(
    r"^(?:wandb|runpack): |NCCL (?:INFO|WARN|version)|^\[Gloo\]|\] \[c00d\]|:0+: \w*Warning: "
    r"|^E0000 [0:. ]+ \S+/distributed/elastic/\S+\]"  # torchrun, which logs an error and goes on
    r"|^Exception raised from .* \(most recent call first\):$"  # torch's C++ stack, and its frames
    r"|^frame #0+: .*(?: \+ 0x[0a-f]+ \(\S+ in .*\)|\S\(\S*\) \[\S+\])$|^<omitting python frames>$"
)
# What a program says only when a cache is cold or warm, or a resource is busy.
_NOTICE = Regex(
    r"download|cach(?:e|ing)|extract|compil|warning|\bwarn\b|retry|waiting|already|\block|fetch|resolving|generating"
    r"|\b(?:building|creating|loading|preparing|reusing|using|found|map|filter)\b",
    re.IGNORECASE,
)
_BAR = Regex(r"\[0+:00(?::00)?[<,][^\]]*\]?")
# Where rich wraps the metrics beside a bar depends on how many digits its speed has.
_WRAPPED_BAR = Regex(r"━ +\d+/\S+ +\d+:\d\d:\d\d .*(?:\n {20,}\S.*)+")
_NOISE = Regex(
    r"\w+://\S+|(?<![\w)\]+%])[~.]*/[^\s'\",]+"  # URLs and paths
    r"|\b(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day\b|(?<=:00 )(?:[AP]M\b|[A-Z]{3,4} 0000\b)|\bversion_0+"
    r"|\b(?:January|February|March|April|June|July|August|September|October|November|December) 00?(?:, 0000)?"
    r"|(?<!0)(?:0000[-_.]?00[-_.]?00|[A-Z][a-z]{2}00)[-_T/]00[-_:]?00(?:[-_:]?00(?:[.,]0+)?)?(?!0)"
    r"|(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? +)?(?:00 )?\b(?:Jan|Feb|Mar|Apr|May|Ju[nl]|Aug|Sep|Oct|Nov|Dec)\b"
    r"(?: +0{1,4},?(?![0:.]))+"
    r"|(?<![\w.])(?:0000[-/]00[-/]00T?|00[-/]00[-/]0{2,4}|00[-/]00(?= 00:))(?:00:00:00[.,]?0*)?"
    r"|(?<![\w.])00-[A-Z][a-z]{2}-0{2,4}"
    r"|(?<![\w.])[IWEF]0000 00:00:00\.0+(?: +0+)?"  # glog's date and thread
    r"|(?<![\w.])0{1,3}:00(?::00(?:[.,]0+)?)?(?![0.])(?: 0000\b)?"
    r"|(?<![\w.])v?0+(?:\.0+){2,}\S*"  # versions and addresses
    r"|[\w/-]+\.(?:py|cpp|cc|c|h|hpp):0+|\b[0a-f]{8}(?:-[0a-f]{4}){3}-[0a-f]{12}\b"
    r"|\b(?:device|dtype|grad_fn|requires_grad)=[^\s,)]+|\b(?:INFO|DEBUG|WARNING|ERROR)\b(?::root:|:__main__:)?"
)
_NUMBER = Regex(
    r"(?<![\w.@])(?<![\w*][-/])(?:[-+]?(?:(?:0{1,3}(?:,000)+(?![0.]0)|0+)(?:\.0+|\.(?=[,\])e]))?|\.0+)(?:[eE][-+]?0+)?"
    r"(?![0_]|[a-fA-F]+0)|[-+]?(?:nan|NaN|inf|Infinity)\b)"
)
_TOKEN = r"[^\W\d][\w/@.-]*"
_WRAPPERS = r"(?:(?:[\w.]*(?:[tT]ensor|[aA]rray|float\w*|int0+|Decimal)\(|[\[('\"])\s*)*"
_NAME_BEFORE = Regex(
    rf"(?<![\w/@.-])(?P<name>{_TOKEN}(?: {_TOKEN}){{0,3}})(?: ?[(\[](?P<unit>[^\s()\[\]]{{1,12}})[)\]])?"
    rf"(?P<link>['\"\]]?\s*(?:=|:|->|=>|\.{{3,}}|[|│┃])\s*|['\"],\s*|\s+|(?=[(\[]))(?P<wrap>{_WRAPPERS})$"
)
_BARE_TENSOR = Regex(r"(?:[tT]ensor|[aA]rray)\([\[\s]*$")
_NAME_AFTER = Regex(r"%? ([^\W\d_]{2,})\b(?![:=])")
_OWN_UNIT = Regex(r"[^\W\d][\w/]*| (?:m?s|secs?|seconds|[kKMG]i?B|\w+/s(?:ec)?)\b(?![:=-])")
_AVERAGE = Regex(r"%? ?\( *")  # as in `loss 1.2 (1.3)`
_GOES_ON = Regex(rf"[\s,\[\]()'\"]*{_WRAPPERS}")
_LINKING = frozenset("a an and at by for from in is of on the to was with".split())
_STEP_NAMES = ("global_step", "global step", "step", "steps", "iteration", "iter", "it", "epoch")
_NEVER_METRICS = frozenset("apikey passphrase passwd password pin secret version".split())
# With a whole number, these tell where the program ran.
_CIRCUMSTANCES = frozenset(
    "addr address core cores cpus cuda device devices driver errno gid gpus host id job jobid line node pid "
    "pids port ppid proc process slurm thread threads tid uid version worker workers".split()
)
_SHORTEST_KEY = 7  # digits. A shorter `token` or `key` is a word's id or the like
_DIGITS = Regex(r"(?:(?<![\w.])-)?\.?0+(?:\.0+)*")
_SET = Regex(r"\{[^{}]*\}")


class Slot(NamedTuple):
    """A number's place in a line, and that of its name."""

    name_start: int
    name_end: int
    start: int
    end: int


class Form(NamedTuple):
    """What every line of one form holds."""

    named: tuple[Slot, ...] = ()
    step: slice | None = None
    unnamed: tuple[slice, ...] = ()  # all digits that are no metric, clock or circumstance
    words: str = ""  # its text, without what differs between any two runs
    is_notice: bool = False
    redrawn: tuple[Slot, ...] = ()  # in a progress bar, or in a line that the next one overwrites
    is_fleeting: bool = False  # a state of a bar that is shown or skipped as the clock says


def lines_of(chunks: Iterable[bytes], occasion: Occasion, whole_lines: bool = False) -> Iterator[tuple[str, str]]:
    """Each line with its end, and its form. With `whole_lines`, not one that is still being written."""
    decode, rest = codecs.getincrementaldecoder("utf-8")("replace").decode, ""
    for chunk in chunks:
        text = rest + decode(chunk)
        end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1
        if len(text) - end > _LONGEST_LINE:
            end = max(text.rfind(" "), len(text) - 100)
        yield from _with_forms(text[:end], occasion)
        rest = text[end:]
    if not whole_lines:
        yield from _with_forms(rest, occasion)


def form_of(zeroed: str) -> Form:
    return _remembered(zeroed) if len(zeroed) <= _LONGEST_REMEMBERED else _analyse(zeroed)


def step_name(line: str) -> str | None:
    """What a line calls its step, such as `epoch`."""
    form = form_of(_zeroed(line))
    before = form.step and _name_before(line[max(form.step.start - 200, 0) : form.step.start])
    return before[2].lower().split()[-1] if before else None


def is_notice(line: str) -> bool:
    return bool(_NOTICE.search(line))


def number_in(text: str) -> float:
    return float(text.replace(",", ""))


def first_number(text: str) -> float | None:
    """The number in what a recipe's pattern has caught, such as `0.5,` or `tensor(0.5)`."""
    try:
        return float(text.strip(",;:|%()[]{}'\" ").rstrip("."))
    except ValueError:
        found = _NUMBER.search(_zeroed(text))
        return number_in(text[found.start() : found.end()]) if found else None


def _zeroed(text: str) -> str:
    text = _ADDRESS.sub(lambda address: "\0" * len(address[0]), text)  # once zeroed, 3x3 looks like one
    return text.encode().translate(_ZEROS).decode()  # several times faster than str.translate


def _with_forms(text: str, occasion: Occasion) -> Iterator[tuple[str, str]]:
    if "\x1b" in text or "\x08" in text:
        text = _ESCAPE.sub("", text.replace("\x1b[A", "\r\r"))  # an inner bar moves up, and is overwritten later
    text = occasion.placeless(text)
    if "━" in text:
        text = _WRAPPED_BAR.sub(lambda bar: " ".join(bar[0].split()), text)
    return zip(text.splitlines(keepends=True), _zeroed(text).splitlines(keepends=True), strict=True)


def _analyse(form: str) -> Form:
    if _CHATTER.search(form):
        return Form()
    # Another stream's line can follow a bar with no break between them.
    bar_end = len(form) if form.endswith("\r") else max((bar.end() for bar in _BAR.finditer(form)), default=0)
    quiet = _NOISE.sub(lambda noise: "\0" * len(noise[0]), form)
    in_bar = _numbers(quiet[:bar_end])[0]
    redrawn = tuple(s for s in in_bar if form[s.start - 1] == "=" or not form[s.start : s.end].isdecimal())

    text = "\0" * bar_end + quiet[bar_end:]
    named, explained = _numbers(text)
    rest = _blanked(text, explained)
    step = _step_among(named, form)
    if step and len(named) > 1:
        named.remove(step)
    is_overwritten = form.endswith("\r") or bool(form[bar_end:].strip())
    return Form(
        named=tuple(named),
        step=step and slice(step.start, step.end),
        unnamed=tuple(slice(*digits.span()) for digits in _DIGITS.finditer(rest)),
        words=_words(rest),
        is_notice=is_notice(rest),
        redrawn=redrawn,
        is_fleeting=is_overwritten and bool(_BAR.search(form) or "━" in form or "ETA" in form),
    )


_remembered = functools.lru_cache(maxsize=20_000)(_analyse)


def _blanked(text: str, spans: Iterable[tuple[int, int]]) -> str:
    pieces, position = [], 0
    for start, end in spans:
        start = max(start, position)
        pieces += [text[position:start], "\0" * (end - start)]
        position = max(end, position)
    return "".join([*pieces, text[position:]])


def _words(text: str) -> str:
    """Sorted within braces, since a set prints in any order."""
    ordered = _SET.sub(lambda members: " ".join(sorted(re.findall(r"[^\W\d]+", members[0]))), text)
    return " ".join(re.findall(r"[^\W\d]+", ordered))


def _numbers(text: str) -> tuple[list[Slot], list[tuple[int, int]]]:
    """The metrics, and where they lie along with the clocks and circumstances."""
    named: list[Slot] = []
    explained: list[tuple[int, int]] = []
    position, name, label, is_list, was_clock = 0, (0, 0), "", False, False
    for number in _NUMBER.finditer(text):
        before_at = max(position, number.start() - 200)
        before, after = text[before_at : number.start()], text[number.end() : number.end() + 40]
        if position and (own := _OWN_UNIT.match(before)):
            before_at, before = before_at + own.end(), before[own.end() :]
        position = number.end()
        if (is_list and _GOES_ON.fullmatch(before)) or (label and _AVERAGE.fullmatch(before)):
            pass  # it has the name of the number before it
        elif found := _name_before(before):
            start, end, label, is_list = found
            name = (before_at + start, before_at + end)
        elif (word := _NAME_AFTER.match(after)) and not before.endswith("/"):
            name, label, is_list = (position + word.start(1), position + word.end(1)), word[1], False
        else:
            name, label, is_list = (0, 0), "", False

        # `mae 3.4 s` is a result, and `accuracy in 3.4 s` is not.
        unit = unit_at_start(after) if before.endswith(("(", " in ")) or not is_score(label) else ""
        was_clock = is_clock(label) or bool(unit) or (was_clock and label.lower() == "data")  # `time: 0.5 data: 0.1`
        if was_clock or _is_circumstance(label, number[0]):
            explained.append((number.start(), number.end() + len(unit)))  # 900 ms become 1.1 s
        elif name[0] < name[1]:
            named.append(Slot(*name, *number.span()))
            explained.append(number.span())
    return named, explained


def _name_before(before: str) -> tuple[int, int, str, bool] | None:
    """Its start and end, all the words that describe the number, and whether a list of numbers begins."""
    if not (found := _NAME_BEFORE.search(before)):
        return None
    tokens = list(re.finditer(r"\S+", found["name"]))
    wraps_itself = not found["link"] and _BARE_TENSOR.search(before) and len(tokens) > 1
    if wraps_itself:  # in `loss tensor(0.3)`
        tokens.pop()
    while tokens and tokens[-1][0].lower() in _LINKING:
        tokens.pop()
    if "=" in found["link"] and " =" not in found["link"]:
        tokens = tokens[-1:]
    # A word with a full stop ends the sentence before.
    while len(tokens) > 3 or any(token[0].endswith(".") for token in tokens[:-1]):
        tokens.pop(0)
    while tokens and tokens[0][0].lower() in _LINKING:
        tokens.pop(0)
    if not tokens:
        return None
    start, end = found.start("name") + tokens[0].start(), found.start("name") + tokens[-1].end()
    end -= len(before[start:end]) - len(before[start:end].rstrip(".-/"))
    return start, end, f"{before[start:end]} {found['unit'] or ''}".strip(), "[" in found["wrap"]


def _is_circumstance(label: str, number: str) -> bool:
    words = words_of(label)
    if label == "v_num" or (words and words[-1] in _NEVER_METRICS and not is_score(label)):
        return True
    if not number.isdecimal() or is_score(label):
        return False
    is_key = len(number) >= _SHORTEST_KEY and may_be_secret(label)
    return is_key or label in ("wall", "eta") or not _CIRCUMSTANCES.isdisjoint(words)


def _step_among(named: list[Slot], form: str) -> Slot | None:
    by_name = {form[slot.name_start : slot.name_end].lower().removeprefix("train "): slot for slot in reversed(named)}
    return next((by_name[name] for name in _STEP_NAMES if name in by_name), None)
