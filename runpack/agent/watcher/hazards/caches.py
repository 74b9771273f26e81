"""Recognises the files that libraries keep for themselves, which are neither a run's code nor its results."""

from __future__ import annotations

import os
import re
from typing import Mapping

_CACHE_FOLDER = re.compile(
    r"\.?((hf|huggingface|torch|triton|transformers|data|datasets?|jit|compile)[_-])?caches?|__pycache__"
    r"|\.(\w+_cache|triton|nv|cupy|theano|pytensor|aesara|deepspeed|keras|locks)"
    r"|(models|datasets|spaces)--.+|(transformers|datasets|evaluate|diffusers)_modules|torch_extensions|torchinductor_.*"
)
_CACHE_VARIABLE = re.compile(r"\w*CACHE\w*|TORCH_EXTENSIONS_DIR|MPLCONFIGDIR|NLTK_DATA|TFDS_DATA_DIR")
# People point these at a whole scratch folder, so only what the library makes in there counts.
_LIBRARY_HOMES = {"HF_HOME": ("hub", "datasets", "modules", "metrics", "xet", "assets"), "TORCH_HOME": ("hub",)}
# Made for many writers.
_STORE_FOLDER = re.compile(r"\.git|\.dvc|\.aim|wandb|mlruns")
_NO_RESULT = re.compile(
    r"(.*[._-])?(lock|lck|pid)|\.?cached?([._-].*)?|.*[._-]cached?(\..*)?|.*(-journal|-wal|-shm|\.incomplete|\.pyc)",
    re.I | re.S,
)
_WORKPLACE = re.compile(r"scratch\d*|work|workspace|projects?")


def is_workplace(folder: str, home: str, user: str) -> bool:
    """Whether it is a whole file system or a person's share of one, which holds more than caches."""
    above, name = os.path.split(folder.rstrip("/"))
    is_named_so = name in (user, os.path.basename(home)) or _WORKPLACE.fullmatch(name)
    return bool(
        is_named_so or (above == "/" and "cache" not in name) or f"{home}/".startswith(f"{folder.rstrip('/')}/")
    )


class Caches:
    """The caches of one task, by their names and by the variables that place them."""

    def __init__(self, env: Mapping[str, str], home: str) -> None:
        self._home = os.path.realpath(home)
        named = [value for name, value in env.items() if _CACHE_VARIABLE.fullmatch(name)]
        named += [f"{env[name]}/{part}" for name, parts in _LIBRARY_HOMES.items() if name in env for part in parts]
        folders, user = (os.path.realpath(folder) for folder in named if os.path.isabs(folder)), env.get("USER", "")
        self._folders = tuple(f"{folder}/" for folder in folders if not is_workplace(folder, self._home, user))

    def holds(self, path: str) -> bool:
        """Whether the real path `path` lies in a cache."""
        return path.startswith(self._folders) or any(map(_CACHE_FOLDER.fullmatch, self._folders_of(path)))

    def is_no_result(self, path: str) -> bool:
        """Whether runs may replace it under each other: a cache, a lock, a library's settings or a tracker's store."""
        return bool(
            self.holds(path)
            or path.startswith(f"{self._home}/.")
            or _NO_RESULT.fullmatch(os.path.basename(path))
            or any(map(_STORE_FOLDER.fullmatch, self._folders_of(path)))
        )

    def _folders_of(self, path: str) -> list[str]:
        """Not the home's own, nor a file system's name such as /cache."""
        below = path[len(self._home) :] if path.startswith(f"{self._home}/") else path[1:].partition("/")[2]
        return below.split("/")[:-1]
