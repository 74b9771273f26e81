"""Which of the building shell's variables belong to the experiment, and so to the bundle."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from runpack import launchers
from runpack.agent.network.names import is_of_the_network
from runpack.base.regex import Regex
from runpack.bundle.code import CodeRoot
from runpack.bundle.code_tar import read_members
from runpack.bundle.store import Store
from runpack.credentials import secret_values
from runpack.credentials.names import looks_secret
from runpack.paths import classify, filetypes
from runpack.paths.host_data import SETS_THREADS
from runpack.recipe import template
from runpack.recipe.frozen import Recipe

# Libraries read these themselves, so no line of the project needs to name them.
_OF_LIBRARIES = Regex(
    r"(CUBLAS|CUDA|CUDNN|NVIDIA_TF32|TORCH\w*|PYTORCH|TRITON|HF|HUGGING_?FACE|TRANSFORMERS|TOKENIZERS|DIFFUSERS|WANDB"
    r"|MLFLOW|COMET|NEPTUNE|ACCELERATE|DS|DEEPSPEED|PL|HYDRA|XLA|JAX|TF|KERAS|VLLM|MUJOCO)_\w+|PYTHON[A-Z0-9]+|TZ"
    r"|MPLBACKEND"
)
_OF_THE_INTERNET = Regex(r"(?i:(https?|ftp|all|no)_proxy)|SSL_CERT_\w+|\w+_CA_BUNDLE")
_OF_THE_MACHINE = Regex(
    r"(NCCL|TORCH_NCCL|GLOO|UCX|FI|OMP|MKL|OPENBLAS)_\w+|CUDA_(HOME|PATH|ROOT|VERSION)|LD_PRELOAD"
    rf"|HF_ENDPOINT|{_OF_THE_INTERNET.pattern}"
)
# A job has its own, or needs none.
_OF_THE_SESSION = Regex(
    r"(SLURMD?|SBATCH|SALLOC|SRUN|PMIX?|OMPI|RUNPACK|TORCHELASTIC|MASTER|SSH|XDG|DBUS|LC|LD|_*LMOD|_?CONDA|_CE|MAMBA|PYENV"
    r"|PIP|UV|DOCKER|BASH|TMUX|VSCODE|PYTEST)_\w+|(APPTAINER|SINGULARITY|MODULE|VIRTUAL_ENV|TERM|COLOR)\w*|\w+_VISIBLE_DEVICES"
    r"|(LOCAL_|NODE_|GROUP_)?(RANK|WORLD_SIZE)|NNODES|(GPUS|PROCS)_PER_NODE|WANDB_SERVICE"
    r"|(MAN|INFO|PYTHON)?PATH|PYTHON(HOME|STARTUP|USERBASE|INSPECT)|HOME|USER|LOGNAME|MAIL|HOST|HOSTNAME|(OLD)?PWD"
    r"|LOADEDMODULES|_LMFILES_|_+Module\w+|_+MODULES_\w+|FPATH|ENV"
    r"|TMPDIR|TE?MP|SHELL|SHLVL|TMUX|DISPLAY|COLUMNS|LINES|LANG|LANGUAGE|EDITOR|VISUAL|PAGER|PS\d|_"
)
_FINDS_THE_CACHE = ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE")
_OF_THE_CACHE = "left out; a run mounts the Hugging Face cache of whoever starts it"
_OF_THE_SITE = "left out, as they describe this machine's network; a site's env can set them"
_OF_THE_THREADS = "left out; a run that is not isolated has those of the shell that submits it"
_OF_THE_FABRIC = "left out; a run has those of the shell that submits it, and of its site"
ROUTINE_VERDICTS = (_OF_THE_FABRIC, _OF_THE_CACHE, _OF_THE_SITE, _OF_THE_THREADS)
# As in a string, a shell script, or OmegaConf's oc.env.
_MENTION = r"""(?<![\w"'])b?(["']){0}\1|\$\{{?{0}\b|\benv:\s*{0}\b"""
# As in f"APP_{field}", or the env_prefix of a settings class.
_PREFIX_MENTION = r"""["']{0}["'{{%]"""
_RANDOM = Regex(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16}")


def with_shell(recipe: Recipe, shell: Mapping[str, str], texts: Iterable[bytes]) -> Recipe:
    """The recipe with the shell's variables that `texts` name or a library reads. A secret goes by its name alone."""
    open_ = {name: value for name, value in sorted(shell.items()) if _is_open(name, value, recipe)}
    named = _mentioned([*open_, *(prefix for name in open_ for prefix in _prefixes(name))], texts)
    named |= launchers.forwarded_variables(recipe)
    env, secrets = {}, []
    for name, value in open_.items():
        is_library_setting = bool(_OF_LIBRARIES.fullmatch(name))
        if is_library_setting and name != "TZ" and value.startswith(("/", "~")):  # a cache or a log folder
            continue
        if is_secret(name, value):
            if name in named:
                secrets.append(name)
        elif is_library_setting or named.intersection([name, *_prefixes(name)]):
            env[name] = template.literal(value)
    return recipe.model_copy(update={"env": env | recipe.env, "secrets": (*recipe.secrets, *secrets)})


def texts_of(roots: Iterable[CodeRoot], named: Iterable[Path], store: Store) -> Iterator[bytes]:
    """The frozen sources and settings, and those among the `named` paths."""
    for root in roots:
        with store.path(root.tar).open("rb") as tar:
            for member in read_members(tar):
                is_text = _may_name_variables(os.path.basename(member.path)) or member.mode & 0o100
                if is_text and 0 < member.size <= filetypes.SMALL_CONFIG_BYTES:
                    yield tar.read(member.size)
    for path in named:
        if _may_name_variables(path.name) and filetypes.is_small(path) and os.access(path, os.R_OK):
            yield path.read_bytes()


def verdicts(
    shell: Mapping[str, str], written: Recipe, frozen: Recipe, in_image: Collection[str]
) -> dict[str, list[str]]:
    """The shell's variables that look as if they matter, by what became of them."""
    grouped: dict[str, list[str]] = {}
    for name in sorted(shell):
        is_taken = name in frozen.env or name in frozen.secrets
        if is_taken or is_of_the_machine(name) or _OF_LIBRARIES.fullmatch(name) or name.startswith("AWS_"):
            verdict = "frozen" if name in in_image and not is_taken else _verdict(name, shell[name], written, frozen)
            grouped.setdefault(verdict, []).append(name)
    return grouped


def is_of_the_session(name: str) -> bool:
    return bool(_OF_THE_SESSION.fullmatch(name)) and name != "XDG_DATA_DIRS"


def is_of_the_machine(name: str) -> bool:
    return bool(_OF_THE_MACHINE.fullmatch(name)) or is_of_the_network(name)


def _is_open(name: str, value: str, recipe: Recipe) -> bool:
    """Whether neither the recipe nor the place where the job runs has the say over it."""
    if name in recipe.env or name in recipe.secrets or not (name.isascii() and name.isidentifier()):
        return False
    if is_of_the_machine(name) or _OF_THE_SESSION.fullmatch(name):
        return False
    # Software of the host, which an image has elsewhere or not at all.
    return name == "TZ" or not (value.startswith("/") and classify.is_system(value.partition(":")[0]))


def is_secret(name: str, value: str) -> bool:
    """What only looks like a key counts too, since it loses nothing by being passed at each run."""
    return any(secret_values.in_value(name, value)) or (not value.startswith("/") and bool(_RANDOM.search(value)))


def _prefixes(name: str) -> list[str]:
    return [name[: found.end()] for found in re.finditer(r"(?<=[A-Z\d]{2})_", name)]


def _mentioned(names: Collection[str], texts: Iterable[bytes]) -> set[str]:
    patterns = ((name, _PREFIX_MENTION if name.endswith("_") else _MENTION) for name in names)
    waiting = {name.encode(): pattern.format(name).encode() for name, pattern in patterns}
    for text in texts:  # most names occur in none, so their patterns are never compiled
        for name in [name for name, mention in waiting.items() if name in text and re.search(mention, text)]:
            del waiting[name]
        if not waiting:
            break
    return {name for name in names if name.encode() not in waiting}


def _may_name_variables(name: str) -> bool:
    return filetypes.is_source(name) or filetypes.is_settings(name) or name == "Makefile"


def _verdict(name: str, value: str, written: Recipe, frozen: Recipe) -> str:
    if name in frozen.secrets:
        return "passed as secrets when the bundle is run"
    if name in frozen.env:
        return "frozen" if written.env.get(name, value) == value else "replaced by the recipe's value"
    if looks_secret(name, value):
        return "left out; to pass one, use --secret NAME or the recipe's secrets"
    if is_of_the_network(name):
        return _OF_THE_FABRIC
    if _OF_THE_INTERNET.fullmatch(name):
        return _OF_THE_SITE
    if SETS_THREADS.fullmatch(name):
        return _OF_THE_THREADS
    if name in _FINDS_THE_CACHE:
        return _OF_THE_CACHE
    return "left out; to keep one, use --env NAME=VALUE, the recipe's env or a site's"
