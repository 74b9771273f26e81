"""What a file or folder is, judged by its name and, where that is not enough, by its first bytes."""

from __future__ import annotations

import itertools
import os
import re
import tarfile
from collections import deque
from pathlib import Path

SMALL_CONFIG_BYTES = 1_000_000

_CONFIG = re.compile(r".*\.(ya?ml|json[5c]?|jsonnet|toml|ini|cfg|conf|gin)", re.DOTALL | re.IGNORECASE)
_MODULE = re.compile(r".*\.(py|pyi|so(\.\d+)*)", re.DOTALL)
_SHELL_SCRIPT = re.compile(r".*\.(sh|bash|zsh|slurm|sbatch)", re.DOTALL)
_PLACEHOLDER = re.compile(r"\.(gitkeep|keep|gitignore|gitattributes)|README(\.\w+)?", re.IGNORECASE)
_OUTPUT_FOLDER = re.compile(
    r"outputs?|results|runs|multirun|checkpoints|ckpts|(lightning_|tb_|slurm[_-])?logs|tensorboard"
    r"|wandb|mlruns|mlartifacts|\.aim|\.neptune|build|dist|htmlcov|node_modules|\.eggs|\.tox|\.nox|\.pixi"
    r"|\.(\w+_)?cache|\.hypothesis|\.ipynb_checkpoints|\.idea|\.vscode"
)
_OUTPUT_FILE = re.compile(r"slurm-[\d_]+\.(out|err)|nohup\.out|core\.\d+|\.nfs[0-9a-f]{8,}|\..*\.sw[op]")
_IGNORED_OUTPUT_FILE = re.compile(r".*(\.(log|out|err|o|pyc)|~)|\.DS_Store|\.coverage")
_CREDENTIAL = re.compile(
    r"(.*\.env|\.env\.(?!example|sample|template|dist).*|\.envrc|[._]netrc|\.pypirc|\.npmrc|\.pgpass|\.s3cfg"
    r"|\.git-credentials|\.?(hf_|wandb_)token(\.txt)?|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|.*\.(p12|pfx|keytab)"
    r"|kaggle\.json|rclone\.conf|\.?(credentials|secrets?)\.(json|ya?ml|toml|ini))"
)
_CREDENTIAL_FOLDERS = frozenset({".ssh", ".aws", ".gnupg", ".kube", ".azure", ".secrets"})
_PROBED_ENTRIES = 200  # of one folder, when looking for modules in what may be a data set
_PROBED_FOLDERS = 100


def is_small_config(path: Path) -> bool:
    return bool(_CONFIG.fullmatch(path.name)) and os.path.isfile(path) and path.stat().st_size <= SMALL_CONFIG_BYTES


def is_credential_file(path: Path) -> bool:
    if _CREDENTIAL.fullmatch(path.name) or is_credential_folder(path.parent.name):
        return True
    if path.name == "token":
        return path.parent.name.endswith("huggingface")
    # Certificates and answer keys have these endings too.
    return path.suffix in (".pem", ".key") and b"PRIVATE KEY" in _start_of(path, 1 << 16)


def is_credential_folder(name: str) -> bool:
    return name in _CREDENTIAL_FOLDERS


def is_module(name: str) -> bool:
    return bool(_MODULE.fullmatch(name))


def is_source(name: str) -> bool:
    return is_module(name) or bool(_SHELL_SCRIPT.fullmatch(name))


def is_script(path: Path) -> bool:
    return is_source(path.name) or _start_of(path, 2) == b"#!"


def is_placeholder(name: str) -> bool:
    """Whether this is a file that people commit only to keep or explain a folder."""
    return bool(_PLACEHOLDER.fullmatch(name))


def is_output_folder(name: str) -> bool:
    return bool(_OUTPUT_FOLDER.fullmatch(name))


def is_output_file(name: str, *, ignored: bool) -> bool:
    return bool(_OUTPUT_FILE.fullmatch(name) or (ignored and _IGNORED_OUTPUT_FILE.fullmatch(name)))


def is_never_code(name: str) -> bool:
    # Compiled modules are checked against a modification time, which a frozen file no longer has.
    return name.lower() in (".git", "__pycache__") or (name.startswith(".") and name.endswith(".partial"))


def is_bundle(path: str, size: int) -> bool:
    if size == 0 or size % tarfile.BLOCKSIZE or _start_of(path, 262)[257:] != b"ustar":
        return False
    try:
        with tarfile.open(path, "r:") as tar:
            first = tar.next()
    except tarfile.TarError:
        return False
    return first is not None and first.name == "manifest.json"


def is_environment(folder: str) -> bool:
    return _holds(folder, "pyvenv.cfg") or _holds(folder, "conda-meta")


def is_run_folder(folder: str) -> bool:
    return _holds(folder, "run.json") and _holds(folder, "job.sh")


def is_package(folder: str) -> bool:
    return _holds(folder, "__init__.py")


def is_python_project(folder: str) -> bool:
    """Whether all that `folder` holds belongs to some Python code."""
    return folder.endswith((".egg-info", ".dist-info")) or any(
        _holds(folder, name) for name in ("__init__.py", "setup.py", "pyproject.toml")
    )


def is_flat_code_folder(folder: Path) -> bool:
    """Modules and no subfolder, so that it cannot be a large data set with a script beside it."""
    if not (os.path.isdir(folder) and os.access(folder, os.R_OK | os.X_OK)):
        return False
    with os.scandir(folder) as listing:
        entries = [entry for entry in itertools.islice(listing, _PROBED_ENTRIES) if not is_never_code(entry.name)]
    modules = sum(is_module(entry.name) for entry in entries)
    return 2 * modules > len(entries) and not any(entry.is_dir() for entry in entries)


def holds_only_yaml(folder: str) -> bool:
    """Such as Hydra's conf/local. A folder of JSON files is more often data."""
    if not os.access(folder, os.R_OK | os.X_OK):
        return False
    with os.scandir(folder) as listing:
        entries = [Path(entry) for entry in itertools.islice(listing, _PROBED_ENTRIES)]
    files = [entry for entry in entries if not is_placeholder(entry.name)]
    all_yaml = all(file.suffix in (".yaml", ".yml") and is_small_config(file) for file in files)
    return bool(files) and all_yaml and len(entries) < _PROBED_ENTRIES


def holds_modules(folder: str) -> bool:
    """Whether Python code lies near the top of `folder`. The search is short, whatever the folder's size."""
    waiting = deque([folder])
    for _ in range(_PROBED_FOLDERS):
        if not waiting:
            break
        current = waiting.popleft()
        if is_environment(current) or is_run_folder(current) or not os.access(current, os.R_OK | os.X_OK):
            continue
        if is_python_project(current):
            return True
        with os.scandir(current) as listing:
            entries = sorted(itertools.islice(listing, _PROBED_ENTRIES), key=lambda entry: entry.name)
        if any(is_module(entry.name) for entry in entries):
            return True
        waiting.extend(
            entry.path
            for entry in entries
            if entry.is_dir(follow_symlinks=False) and entry.name.isidentifier() and not is_output_folder(entry.name)
        )
        waiting.extendleft(entry.path for entry in entries if is_python_project(entry.path))
    return False


def _holds(folder: str, name: str) -> bool:
    return os.path.exists(f"{folder}/{name}")


def _start_of(path: str | Path, size: int) -> bytes:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return b""
    with open(path, "rb") as file:
        return file.read(size)
