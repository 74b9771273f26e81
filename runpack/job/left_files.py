"""The files that a run has left, wherever it wrote them, as they are on the host now."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from typing import NamedTuple

from runpack.base.files import is_within
from runpack.base.walk import Found
from runpack.bundle.bundle import Bundle
from runpack.job.products import Product, Products
from runpack.job.used_files import UsedFiles
from runpack.job.used_outputs import NotedProducts
from runpack.runs.catalog import Run
from runpack.runs.record import LIVE_STATES
from runpack.runs.results.compared import is_incidental
from runpack.runs.results.span import Span

_SKEW = 2  # seconds between the clocks of a node and a file server


class LeftFile(NamedTuple):
    name: str  # as in the record, such as output/model.pt
    found: Found  # a file or a link
    is_rewritten: bool  # since the run ended, by its modification time alone, which a copy of the folder keeps


def on_host(run: Run, bundle: Bundle) -> dict[str, bool]:
    """The results outside the run's folder, each with whether something else has written it since.

    Unlike `is_rewritten`, this also tells of an older file that was moved into a result's place.
    """
    span, own = Span.of(run), os.path.realpath(run.folder.path)
    return {
        os.path.normpath(file.found.location): span.is_late(file.found.status) and not span.holds(file.found.status)
        for file in left_files(run, bundle)
        if not (is_within(os.path.realpath(file.found.location), own) or is_incidental(file.name))
    }


def left_files(run: Run, bundle: Bundle, limit: int | None = None) -> Iterator[LeftFile]:
    """Those that no verdict compares too, but no caches. Raises TooLargeError for a tree beyond `limit`."""
    if not (run.record.attempts and run.folder.work.is_dir()):
        return
    span = Span.of(run)
    span = span.until_now() if run.record.state in LIVE_STATES else span
    # The times in the record stay when a folder is copied or a late event is added.
    end = span.end if run.record.state in LIVE_STATES else min(span.end, Span.recorded(run.record).end)
    for product in all_products(run, bundle, span, limit):
        found, is_own = product.found, product.is_own or product.name in run.record.outputs
        if found and is_own and not found.is_folder:
            yield LeftFile(product.name, found, found.status.st_mtime > end + _SKEW)


def all_products(run: Run, bundle: Bundle, span: Span, limit: int | None = None) -> Iterator[Product]:
    """Those in the run's folder and its declared paths, and then those that the watcher has noted."""
    used = UsedFiles.of(run, span)
    noted = NotedProducts(run, bundle, used, span, limit) if used else ()
    return itertools.chain(Products(run, bundle, span, limit), noted)
