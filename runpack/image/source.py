"""What every image source is given, and what it hands back."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from runpack.apptainer import Apptainer
from runpack.bundle.image import Image
from runpack.bundle.store import Store
from runpack.report import Reporter

SCRIPTS = Path(__file__).parent / "scripts"


@dataclass(frozen=True)
class Request:
    source: str
    base_dir: Path  # where a relative path in `source` starts
    code_roots: tuple[Path, ...]
    store: Store
    runtime: Apptainer
    reporter: Reporter


@dataclass(frozen=True)
class FrozenImage:
    image: Image
    requirements: str  # as `pip freeze` would print it
    conda_list: str | None = None
    settings_files: tuple[Path, ...] = ()  # packed host files in which people leave credentials
