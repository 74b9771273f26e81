"""The runs that are compared. Each keeps only its row of the table, so that a large sweep takes little memory."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from runpack.base.errors import RunpackError, suggest
from runpack.base.report import Reporter
from runpack.bundle.bundle import Bundle
from runpack.compare.settings import Settings, settings_of
from runpack.job.observe import Observer
from runpack.job.subject import bundle_of
from runpack.reproduction import experiment
from runpack.reproduction.experiment import Experiment
from runpack.reproduction.file_results import Outcome
from runpack.runs import catalog, lookup
from runpack.runs.catalog import Run
from runpack.runs.files import Files
from runpack.runs.folder import RunFolder
from runpack.runs.home import Home
from runpack.runs.labels import LAST
from runpack.runs.results import metrics

Loader = Callable[[], Experiment]

_OPEN_BUNDLES = 16


@dataclass(frozen=True)
class Entrant:
    reference: str  # by which other commands know it
    name: str
    state: str
    settings: Settings
    values: dict[str, float]  # the last of each metric, without clocks and speeds that the recipe does not declare
    clocks: dict[str, float]
    curved: frozenset[str]  # the metrics that have several values
    declared: tuple[str, ...]
    load: Loader  # for its curves

    def value(self, metric: str) -> float | None:
        return self.values.get(metric, self.clocks.get(metric))

    def score(self, metric: str) -> float | None:
        """Its value, if that can be ranked: it is finite, and the run has completed."""
        value = self.value(metric)
        return value if self.state == "completed" and value is not None and math.isfinite(value) else None


def gather(references: Sequence[str], tags: Sequence[str], home: Home, reporter: Reporter) -> list[Entrant]:
    """A sweep stands for its points, and a name or a tag for all of the project's runs that have it."""
    opener, found = _Opener(home, reporter), dict[tuple[str, float], Entrant]()
    for loaders in [*map(opener.named, references), *map(opener.tagged, tags)]:
        for load in loaders:
            subject = load()
            assert subject.outcome
            record = subject.outcome.record
            if record.results_error:
                reporter.warn(f"the metrics of run {record.id} are not known: {record.results_error}")
            found.setdefault((record.id, record.moment), _entrant(subject, load))
    if opener.observer.found_slurm_down:
        reporter.warn("Slurm does not answer, so the states are what the runs' own files say.")
    return list(found.values())


def _entrant(subject: Experiment, load: Loader) -> Entrant:
    assert subject.outcome
    record, recipe = subject.outcome.record, subject.bundle.recipe
    named = {name: curve for name, curve in subject.outcome.curves.named.items() if metrics.is_own_curve(name)}
    last = {sys.intern(name): curve.last for name, curve in named.items() if curve}
    clocks = {name: value for name, value in last.items() if metrics.is_about_the_clock(name, recipe)}
    return Entrant(
        reference=subject.label,
        name=record.name,
        state=record.state,
        settings=settings_of(subject),
        values={name: value for name, value in last.items() if name not in clocks},
        clocks=clocks,
        curved=_shared(frozenset(name for name, curve in named.items() if len(curve) > 1)),
        declared=tuple(recipe.metrics),
        load=load,
    )


@functools.lru_cache(maxsize=64)
def _shared(names: frozenset[str]) -> frozenset[str]:
    """One copy for all runs that have these."""
    return names


class _Opener:
    """Opens runs with one look at the queue, and hashes no results. It keeps the last few bundles open."""

    def __init__(self, home: Home, reporter: Reporter) -> None:
        self.observer = Observer()
        self._home, self._reporter = home, reporter
        self._bundles: dict[str, Bundle] = {}

    def tagged(self, tag: str) -> Iterator[Loader]:
        runs = [part for run in self._listed for part in (run, *catalog.labelled_points(run))]
        if not (tagged := [run for run in runs if tag in run.record.tags]):
            known = {each for run in runs for each in run.record.tags}
            raise RunpackError(f'--tag {tag}: no run of this project has the tag "{tag}"', suggest(tag, known))
        for run in tagged:
            yield from self._parts(run, tag)

    def named(self, reference: str) -> Iterator[Loader]:
        if run := experiment.named_run(reference, self._home, self._reporter if reference == LAST else Reporter()):
            is_name = run.record.name == reference and run.record.point_index is None
            namesakes = [each for each in self._listed if each.record.name == reference] if is_name else []
            for each in namesakes or [run]:
                yield from self._parts(each)
            return
        whole = experiment.find(reference, self._home)
        if not whole.outcome:
            raise RunpackError(
                f"{reference} is a bundle, so it has no metrics",
                "Name a run, a sweep or an exported archive. `runpack diff` compares bundles.",
            )
        yield from (functools.partial(whole.point, index, self._home) for index in range(whole.size))
        yield from [lambda: whole] * (not whole.size)

    @functools.cached_property
    def _listed(self) -> list[Run]:
        return lookup.within_reach(catalog.listed(self._home.runs))

    def _parts(self, run: Run, tag: str | None = None) -> Iterator[Loader]:
        for folder in map(run.folder.point, range(run.record.points)) if run.record.points else [run.folder]:
            if not tag or tag in catalog.load(folder).record.tags:
                yield functools.partial(self._run, folder)

    def _run(self, folder: RunFolder) -> Experiment:
        run = self.observer.refresh(catalog.load(folder))
        record = run.record
        bundle = self._bundles.pop(record.bundle, None) or bundle_of(record, self._home)
        self._bundles = dict([*self._bundles.items(), (record.bundle, bundle)][-_OPEN_BUNDLES:])
        outcome = Outcome(record, experiment.curves_of(run, bundle), used=Files.saved(folder.files))
        return Experiment(record.id, bundle, outcome, run)
