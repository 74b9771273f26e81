"""What a file or folder is, judged by its name and, where that is not enough, by its first bytes."""

from __future__ import annotations

import os
import posixpath
import re
import tarfile
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from runpack.base.regex import Regex
from runpack.credentials import in_text

SMALL_CONFIG_BYTES = 1_000_000
LARGE_FILE_BYTES = 50_000_000  # an untracked file beyond this is data

_CONFIG = Regex(r".*\.(ya?ml|json[5c]?|jsonnet|toml|ini|cfg|conf|gin)", re.DOTALL | re.IGNORECASE)
_MODULE = Regex(r".*\.(py|pyi|so(\.\d+)*)", re.DOTALL)
_SHELL_SCRIPT = Regex(r".*\.(sh|bash|zsh|slurm|sbatch)", re.DOTALL)
_WEIGHTS = Regex(r".*\.(pt|pth|ckpt|bin|safetensors|np[yz]|pkl|pickle|joblib|h5|keras|onnx|msgpack|distcp|gguf)")
_PLACEHOLDER = Regex(r"\.(gitkeep|keep|gitignore|gitattributes)|README(\.\w+)?", re.IGNORECASE)
_OUTPUT_FOLDER = Regex(
    r"outputs?|results|runs|multirun|checkpoints|ckpts|(lightning_|tb_|slurm[_-])?logs|tensorboard"
    r"|wandb|mlruns|mlartifacts|\.aim|\.neptune|build|dist|htmlcov|node_modules|\.eggs|\.tox|\.nox|\.pixi"
    r"|\.(\w+_)?cache|\.hypothesis|\.ipynb_checkpoints|\.idea|\.vscode"
)
_OUTPUT_FILE = Regex(r"slurm-[\d_]+\.(out|err)|nohup\.out|core\.\d+|\.nfs[0-9a-f]{8,}|\..*\.sw[op]")
_IGNORED_OUTPUT_FILE = Regex(r".*(\.(log|out|err|o|pyc)|~)|\.DS_Store|\.coverage")
_CREDENTIAL = Regex(
    r"(.*\.env|\.env[._~-](?!example|sample|template|dist).*|\.envrc|[._]netrc|\.pypirc|\.npmrc|\.pgpass|\.s3cfg"
    r"|\.git-credentials|\.?(hf_|wandb_)token(\.txt)?|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|.*\.(p12|pfx|keytab)"
    r"|kaggle\.json|rclone\.conf|\.?(credentials|secrets?)\.(json|ya?ml|toml|ini))"
)
_CREDENTIAL_FOLDERS = frozenset({".ssh", ".aws", ".gnupg", ".kube", ".azure", ".secrets"})
_SETTINGS = Regex(r".*\.env|\.env[._~-].*|\.envrc|\.npmrc", re.DOTALL)
_PLAIN_ENDINGS = ("", ".txt", ".csv", ".dat", ".xml", ".properties", ".pkl", ".pickle", ".key", ".pem", ".bak")
_SECRET_ENDINGS = (".token", ".secret", ".secrets", ".password", ".credentials")


def is_small(path: Path) -> bool:
    return os.path.isfile(path) and path.stat().st_size <= SMALL_CONFIG_BYTES


def is_small_config(path: Path) -> bool:
    return bool(_CONFIG.fullmatch(path.name)) and is_small(path)


def is_settings(name: str) -> bool:
    """Whether a file of this name gives names their values, so that its text shows what is secret."""
    return bool(_CONFIG.fullmatch(name) or _SETTINGS.fullmatch(name))


def is_private(path: Path) -> bool:
    """Whether a file outside every code root must stay out of a bundle, and be used in place."""
    if looks_like_credentials(path):
        return True
    if not is_owner_only(path.stat().st_mode) or is_script(path):
        return False
    folder = path.resolve().parent
    others = [file for file in files_in(str(folder)) if file != str(path.resolve())]
    return not (are_mostly_owner_only(others) if others else is_owner_only(folder.stat().st_mode))


def is_owner_only(mode: int) -> bool:
    return not mode & 0o044


def is_closed_folder(mode: int) -> bool:
    """Whether only its owner can reach what a folder holds."""
    return not mode & 0o011


def are_mostly_owner_only(files: Iterable[str]) -> bool:
    """True of what was written under umask 077, where a file's mode says nothing about it."""
    closed = [is_owner_only(os.stat(file).st_mode) for file in files if os.path.isfile(file)]
    return 2 * sum(closed) > len(closed)


def files_in(folder: str) -> list[str]:
    return [entry.path for entry in _entries(folder) if entry.is_file(follow_symlinks=False)]


def looks_like_credentials(path: Path) -> bool:
    return has_credential_name(path) or holds_credentials(path)


def has_credential_name(path: Path) -> bool:
    """Whether a file is named like one with credentials. A large file is data, whatever its name."""
    return is_credential_file(path) or (is_named_like_credentials(str(path)) and is_small(path))


def is_named_like_credentials(path: str) -> bool:
    """Whether the path alone suggests credentials, which serves for a file that only git still has."""
    folder, name = posixpath.split(path)
    if is_credential_name(name) or is_credential_folder(posixpath.basename(folder)):
        return True
    stem, ending = posixpath.splitext(name)
    could_be = ending in _PLAIN_ENDINGS or is_settings(name) or (is_source(name) and ending != ".pyi")
    is_among_secrets = is_named_for_credentials(posixpath.basename(folder)) and not (
        is_source(name) or is_placeholder(name)
    )
    return ending in _SECRET_ENDINGS or (could_be and (is_among_secrets or in_text.names_credentials(stem)))


def holds_credentials(path: Path) -> bool:
    content = _start_of(path, SMALL_CONFIG_BYTES) if is_small(path) else b""
    return b"\0" not in content and in_text.holds_credentials(content, is_python=is_module(path.name))


def gives_password(path: Path) -> bool:
    """Whether settings or a shell script give a value to a name such as `password`."""
    is_text = (is_settings(path.name) or is_source(path.name)) and is_small(path)
    return is_text and in_text.gives_password(_start_of(path, SMALL_CONFIG_BYTES))


def sets_secret_constant(module: Path) -> bool:
    return module.suffix == ".py" and in_text.sets_secret_constant(_start_of(module, SMALL_CONFIG_BYTES))


def is_credential_name(name: str) -> bool:
    return bool(_CREDENTIAL.fullmatch(name))


def is_credential_file(path: Path) -> bool:
    """Whether it is one of the files in which well-known tools keep a login."""
    if is_credential_name(path.name) or is_credential_folder(path.parent.name):
        return True
    if path.name == "token":
        return path.parent.name.endswith("huggingface")
    if path.name == "config.json":
        return path.parent.name == ".docker"
    # Certificates and answer keys have these endings too.
    return path.suffix in (".pem", ".key") and b"PRIVATE KEY" in _start_of(path, 1 << 16)


def is_credential_folder(name: str) -> bool:
    return name in _CREDENTIAL_FOLDERS


def is_named_for_credentials(folder_name: str) -> bool:
    return folder_name.lstrip("._").lower() in ("secret", "secrets", "credentials", "creds")


def is_module(name: str) -> bool:
    return bool(_MODULE.fullmatch(name))


def is_weights(name: str) -> bool:
    return bool(_WEIGHTS.fullmatch(name))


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


def leaves_no_results(program: str) -> bool:
    """Whether it is one that libraries start to look up a library, or to keep a log that no verdict compares."""
    return bool(re.search(r"/(ldconfig(\.real)?|wandb/bin/[^/]+)$", program))


def is_never_code(name: str) -> bool:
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
    """Whether it holds mostly modules and no subfolder, and so is no data set with a script beside it."""
    entries = [entry for entry in _entries(str(folder)) if not is_never_code(entry.name)]
    modules = sum(is_module(entry.name) for entry in entries)
    return 2 * modules > len(entries) and not any(entry.is_dir() for entry in entries)


def holds_only_yaml(folder: str) -> bool:
    """Whether it holds only small YAML files, as Hydra's conf/local does. A folder of JSON files is more often data."""
    files = (entry for entry in _entries(folder) if not is_placeholder(entry.name))
    verdicts = (file.name.endswith((".yaml", ".yml")) and is_small(Path(file)) for file in files)
    return next(verdicts, False) and all(verdicts)


def holds_modules(folder: str) -> bool:
    """Whether `folder` holds a Python project, or a module that could be imported through it."""
    waiting = deque([folder])
    while waiting:
        current = waiting.popleft()
        if is_environment(current) or is_run_folder(current):
            continue
        if is_python_project(current):
            return True
        for entry in _entries(current):
            if is_module(entry.name):
                return True
            is_importable = entry.name.isidentifier() and not is_output_folder(entry.name)
            if entry.is_dir() and ((is_importable and not entry.is_symlink()) or is_python_project(entry.path)):
                waiting.append(entry.path)
    return False


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    if os.path.isdir(folder) and os.access(folder, os.R_OK | os.X_OK):
        with os.scandir(folder) as listing:
            yield from listing


def _holds(folder: str, name: str) -> bool:
    return os.path.exists(f"{folder}/{name}")


def _start_of(path: str | Path, size: int) -> bytes:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return b""
    with open(path, "rb") as file:
        return file.read(size)
