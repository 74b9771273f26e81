"""What goes into a run's record once it has ended.

That may be long before anyone looks. What was changed in between is listed, and not passed off as the run's own.
"""

from __future__ import annotations

import contextlib
import itertools
from dataclasses import replace
from pathlib import Path
from typing import Any

from runpack.base.errors import RunpackError
from runpack.base.files import write_atomically
from runpack.base.parallel import in_parallel
from runpack.base.report import Advance, Reporter
from runpack.base.walk import TooLargeError, Tree
from runpack.bundle.bundle import Bundle, open_bundle
from runpack.bundle.store import Store
from runpack.job import used_inputs
from runpack.job.products import Product, Products
from runpack.job.used_files import UsedFiles
from runpack.job.used_outputs import NotedProducts
from runpack.paths import input_changes
from runpack.paths.fingerprint import digest_of
from runpack.runs import events, hub, network, reports
from runpack.runs.catalog import Run
from runpack.runs.files import Files
from runpack.runs.results import curves, metrics
from runpack.runs.results.clocks import Occasion
from runpack.runs.results.compared import ComparedFiles
from runpack.runs.results.outputs import OUTPUTS_FILE, REMOVED, Outputs
from runpack.runs.results.span import Span
from runpack.runs.results.values import logged_digest, value_digest

# What a look in passing, as by `ls`, takes on. More waits for a command that needs it and shows its progress.
_QUICK_BYTES = 200_000_000
_QUICK_ENTRIES = 10_000


def collect(run: Run, attempt: int) -> dict[str, Any]:
    """Fields of the record. `attempt` is the number of the last one, or 0 if the run never started."""
    facts: dict[str, Any] = {
        "hardware": reports.hardware(run.folder, attempt),
        "network": network.reported(run.folder, attempt),
        "ports": reports.ports(run.folder),
        "results_error": None,
        "results_due": None,
    }
    if not attempt:
        return facts
    try:
        span, attempts = Span.of(run), tuple(events.read(run.folder).attempts)
        run = replace(run, record=run.record.model_copy(update={**facts, "attempts": attempts}))
        bundle = open_bundle(run.record.bundle, Store(Path(run.record.store)))
        used = UsedFiles.of(run, span)
        facts |= _metrics(run, bundle) | _watched(run, used)
        try:
            return facts | _files(run, bundle, span, used, Reporter(), is_quick=True)
        except TooLargeError:
            return facts | Outputs().for_the_record() | {"results_due": min(span.end, 1e18)}
    except (RunpackError, OSError) as error:  # the run's state must be told all the same
        return facts | {"results_error": str(error)}


def complete(run: Run, store: Store, reporter: Reporter) -> Run:
    """The run with the results that were too large to take in passing."""
    if run.record.results_due is None:
        return run
    span = Span.of(run, run.record.results_due)
    facts = _files(run, open_bundle(run.record.bundle, store), span, UsedFiles.of(run, span), reporter)
    run = replace(run, record=run.record.model_copy(update=facts | {"results_due": None}))
    with contextlib.suppress(PermissionError):  # a colleague's run can be looked at too
        run.save()
    return run


def _metrics(run: Run, bundle: Bundle) -> dict[str, Any]:
    found = metrics.read_curves(run, bundle.recipe)
    with contextlib.suppress(PermissionError):
        curves.save(found, run.folder.curves)
    return {
        "metrics": metrics.last_values(found),
        "metrics_missing": tuple(metrics.without_values(found, bundle.recipe)),
    }


def _watched(run: Run, used: UsedFiles | None) -> dict[str, Any]:
    if not used:
        return {"hub_revisions": reports.hub_revisions(run.folder)}
    return {"hub_revisions": hub.revisions(used.files.entries), "unwatched": used.files.unwatched}


def _files(
    run: Run, bundle: Bundle, span: Span, used: UsedFiles | None, reporter: Reporter, is_quick: bool = False
) -> dict[str, Any]:
    selection, occasion = ComparedFiles(bundle.recipe), Occasion.of(run.record)
    limit = _QUICK_ENTRIES if is_quick else None
    products, noted = Products(run, bundle, span, limit), used and NotedProducts(run, bundle, used, span, limit)
    logs = Tree(str(run.folder.rank_logs)).walk(follow_links=False)
    late = [f"logs/ranks/{log.path}" for log in logs if span.is_late(log.status)]
    counted: list[Product] = []
    ignored = 0
    for product in itertools.chain(products, noted or ()):
        counts = not product.is_folder and (selection.has(product.name) or selection.is_log(product.name))
        if product.is_late and (counts or product.is_folder or product.name.endswith(metrics.METRICS_FILE)):
            late.append(product.name)
        if product.is_own and not product.is_folder:
            counted += [product] * counts
            ignored += not counts
    size = sum(product.size for product in counted)
    read = used_inputs.bytes_to_hash(used, run.record, bundle) if used else 0
    entries = input_changes.cost_of(run.record) + (len(used.files.entries) if used else 0)
    if is_quick and (size + read > _QUICK_BYTES or entries > _QUICK_ENTRIES):
        raise TooLargeError
    inputs = used_inputs.rechecked(run, bundle, span, reporter, used)
    if used and noted:
        files = used_inputs.fingerprinted(used, run.record, Files.saved(run.folder.files), span, bundle, reporter)
        files = files.model_copy(update={"crowded": noted.crowded, "names": noted.names})
        with contextlib.suppress(PermissionError):
            write_atomically(run.folder.files, files.to_json(indent=None))

    def digests(product: Product, advance: Advance) -> tuple[str | None, str | None]:
        if not product.found:
            return REMOVED, None
        path = Path(product.found.location)
        if not selection.is_log(product.name):
            return digest_of(product.found, advance=advance), value_digest(path, occasion)
        numbers = None if path.is_symlink() else logged_digest(path, occasion)
        return numbers and digest_of(product.found, advance=advance), numbers

    outputs: dict[str, str] = {}
    values: dict[str, str] = {}
    with reporter.task(f"Hashing the results of run {run.record.id}", size) as advance:
        for product, (digest, value) in in_parallel(lambda p: digests(p, advance), counted, lambda p: p.size):
            outputs |= {product.name: digest} if digest else {}
            values |= {product.name: value} if value else {}
            ignored += not digest
    listed = Outputs.model_construct(outputs=outputs, output_values=values, edited_later=tuple(late))
    if not listed.fits_the_record:
        with contextlib.suppress(PermissionError):
            write_atomically(run.folder.path / OUTPUTS_FILE, listed.to_json(indent=None))
    return listed.for_the_record() | {
        "outputs_ignored": ignored,
        "compares_values": True,
        "written": products.written,
        "inputs": inputs,
    }
