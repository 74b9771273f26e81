"""Tells the user what is about to run, and what it gets of the host."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence

from runpack.agent.layout import BORROWED
from runpack.base.report import Reporter, counted, human_size
from runpack.bundle.bundle import Bundle
from runpack.bundle.path_kinds import kind_of
from runpack.job import work_git
from runpack.job.prepare import Prepared
from runpack.paths.resolve import Layout

_LISTED = 10  # of the mounted paths in one folder


def announce(prepared: Prepared, reporter: Reporter) -> None:
    record, manifest = prepared.run.record, prepared.bundle.manifest
    code = human_size(sum(blob.size for root in manifest.code for blob in root.blobs))
    gpus = f", {counted(record.shape.gpus_per_node, 'GPU')} a node" if record.shape.gpus_per_node else ""
    reporter.note(f"Run {record.id}: {record.name}, {record.shape} processes{gpus}")
    reporter.note(f"folder: {prepared.run.folder.path} ({code} of code, then logs and outputs)")
    show_access(prepared.bundle, prepared.layout, record.secrets, reporter)
    for warning in work_git.warnings(prepared.bundle):
        reporter.warn(warning)


def show_access(bundle: Bundle, layout: Layout, secret_names: Sequence[str], reporter: Reporter) -> None:
    """All that a bundle gets of the host."""
    if layout.host:
        reporter.note("sees: your home and this machine's data, as a plain job does")
    lent = {item.path for item in layout.lent if not item.link or item.link.startswith(BORROWED)}
    tops = sorted(path for path in lent if os.path.dirname(path) not in lent)
    if names := tops if len(bundle.manifest.code) > 1 else [path.partition("/")[2] for path in tops]:
        more = f" and {len(names) - _LISTED:,} more" * (len(names) > _LISTED)
        reporter.note(f"lent by the checkout: {', '.join(names[:_LISTED])}{more}; changes stay in the run's folder")
    for verb, read_only in (("reads", True), ("may write", False)):
        sources = list(
            dict.fromkeys(b.source for b in layout.shared if b.read_only == read_only and not kind_of(b).is_stand_in)
        )
        folders = Counter(map(os.path.dirname, sources))
        for text in dict.fromkeys(
            source if (count := folders[folder := os.path.dirname(source)]) <= _LISTED else f"{count} paths in {folder}"
            for source in sources
        ):
            reporter.note(f"{verb}: {text}")
    if secret_names:
        reporter.note(f"secrets: {', '.join(secret_names)}")
