"""How one cluster works. A site is chosen for each run and is never part of a bundle."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import platformdirs

from runpack.base import hostpath
from runpack.base.errors import RunpackError, suggest
from runpack.base.regex import Regex
from runpack.recipe.fields import Filled, Identifier, Variables
from runpack.recipe.resources import Count, Line, Natural, OneOrMore, Resources
from runpack.recipe.section import Section
from runpack.recipe.values import Text

SITE_VARIABLE = "RUNPACK_SITE"
_COLON = Regex(r":(?!-)")  # not that of ${NAME:-default}


class Bind(NamedTuple):
    source: str
    target: str
    read_only: bool

    @classmethod
    def parse(cls, text: str) -> Bind:
        """From SOURCE[:TARGET][:ro]. Raises ValueError."""
        source, *rest = _COLON.split(text)
        access = rest.pop() if rest[-1:] in (["ro"], ["rw"]) else "rw"
        (target,) = rest or [source]
        if not source or (rest and target[:1] not in ("/", "~", "$", "")):
            raise ValueError(text)
        return cls(source, target or source, access == "ro")

    def __str__(self) -> str:
        return f"{self.source}:{self.target}" + ":ro" * self.read_only


class Site(Section):
    name: Text = "default"
    store: Text | None = None
    runs: Text | None = None
    tmp: Line | None = None  # expanded in the job, where a variable such as $SLURM_TMPDIR exists
    resources: Resources = Resources()
    gpu_request: Literal["gres", "gpus-per-node"] = "gres"
    gpu_flag: Literal["--nv", "--rocm"] | None = None
    gpu_architecture: Line | None = None
    infiniband: bool | None = None
    max_array_size: Count | None = None
    srun: OneOrMore[Line] = ()
    setup: OneOrMore[Text] = ()
    runtime: Line | None = None
    install_image: Text | None = None
    stage_image: Line | None = None  # a node-local folder that keeps copies of images; expanded in the job
    node_cache: Line | None = None  # a node-local folder for unpacked layers, in place of the store; expanded there
    node_cache_gb: Natural = 20
    binds: OneOrMore[Text] = ()
    env: Variables = {}
    paths: dict[Text, Filled[Text]] = {}
    secrets: dict[Identifier, Filled[Text]] = {}
    nodes_see: dict[str, dict[str, bool]] = {}  # what `doctor --job` found of each folder, by cluster; not expanded

    @property
    def mounts(self) -> list[Bind]:
        try:
            return list(map(Bind.parse, self.binds))
        except ValueError:  # of a site that comes from a record
            raise RunpackError(f'cannot read the binds of site "{self.name}"', "Name its file with --site.") from None

    def clusters(self, asked: Resources | None = None) -> str | None:
        """Those that a job is sent to by name, if any: as it asks, or else as the site does."""
        return (self.resources.options() | (asked.options() if asked else {})).get("clusters")


def sites_folder() -> Path:
    return platformdirs.user_config_path("runpack") / "sites"


def choose(choice: str | None, cluster_name: Callable[[], str | None]) -> Site:
    file = find(choice, cluster_name)
    return read(file) if file else Site()


def find(choice: str | None, cluster_name: Callable[[], str | None]) -> Path | None:
    """The file that `--site` or the variable names, else the one named after the cluster, else `default`."""
    known = {file.stem: file for suffix in ("yml", "yaml") for file in sites_folder().glob(f"*.{suffix}")}
    if choice := choice or os.environ.get(SITE_VARIABLE):
        file = hostpath.typed(choice, "--site")
        if not file.is_file() and choice not in known:
            raise RunpackError(f'site "{choice}" is neither a file nor in {sites_folder()}', suggest(choice, known))
        return file if file.is_file() else known[choice]
    for name in (cluster_name() if known.keys() - {"default"} else None, "default"):
        if name and name in known:
            return known[name]
    return None


def read(file: Path) -> Site:
    """The site with its paths expanded, so that a run's record means the same in any shell."""
    from runpack.recipe import yamlfile  # slow to load, and `status` is often asked with no site file

    document = yamlfile.read(file)
    site = document.validate(Site)

    def expand(text: str, *location: str | int) -> str:
        return str(hostpath.expand(text, file.parent, document.where(*location)))

    def expand_binds(index: int, texts: str) -> Iterator[str]:
        try:
            for bind in map(Bind.parse, re.split(r",(?=[/~$])", texts)):  # as singularity's --bind takes several
                source, target = (expand(path, "binds", index) for path in (bind.source, bind.target))
                yield str(Bind.parse(str(bind._replace(source=source, target=target))))  # a variable may hold a colon
        except ValueError:
            raise RunpackError(
                f"{document.where('binds', index)}: cannot read {texts}", "Write SOURCE[:TARGET][:ro]."
            ) from None

    def for_the_job(text: str, key: str) -> str:
        list(hostpath.parts_of(text, document.where(key)))
        return os.path.expanduser(text) if text[0] in "/~$" else f"{str(file.parent).replace('$', '$$')}/{text}"

    return site.model_copy(
        update={
            "name": site.name if "name" in site.model_fields_set else file.stem,
            "store": site.store and expand(site.store, "store"),
            "runs": site.runs and expand(site.runs, "runs"),
            "tmp": site.tmp and for_the_job(site.tmp, "tmp"),
            "stage_image": site.stage_image and for_the_job(site.stage_image, "stage_image"),
            "node_cache": site.node_cache and for_the_job(site.node_cache, "node_cache"),
            "binds": tuple(bind for index, texts in enumerate(site.binds) for bind in expand_binds(index, texts)),
            "paths": {name: expand(path, "paths", name) for name, path in site.paths.items()},
            "secrets": {name: expand(path, "secrets", name) for name, path in site.secrets.items()},
        }
    )
