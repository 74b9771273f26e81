"""Plans from recipes, with no image or host behind them."""

import textwrap
from pathlib import Path

from runpack.bundle.blob import Blob
from runpack.bundle.code import CodeRoot
from runpack.bundle.image import Image, Layer, Torch
from runpack.bundle.manifest import Manifest, parse_saved
from runpack.freeze.resolve import resolve
from runpack.job.flags import make_flags
from runpack.job.plan import params, shape
from runpack.job.plan.plan import Point, Request, make_plan
from runpack.launchers import LAUNCHERS
from runpack.recipe import draft
from runpack.recipe.frozen import Recipe
from runpack.recipe.site import Site
from runpack.runs.folder import RunFolder
from runpack.runs.record import Binding
from runpack.runtimes import table as runtimes
from runpack.schedulers import table as schedulers
from runpack.schedulers.scheduler import Capacity

BLOB = Blob(sha256="ab" * 32, size=1)
NOTHING_HELD = Capacity()
CPU_TORCH = Torch(version="2.4.0+cpu")


class NoFiles:
    def glob(self, pattern):
        return [pattern]

    def read(self, _path):
        return None


def load(folder, text):
    """The recipe as a run reads it back from a bundle."""
    file = folder / "runpack.yaml"
    file.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
    return parse_saved(Recipe, resolve(draft.from_file(file, {}, LAUNCHERS)).to_json(), "recipe.json")


def plan(recipe, torch=CPU_TORCH, site=None, executor="slurm", capacity=NOTHING_HELD, defaults=None, **flags):
    scheduler = schedulers.named(executor)
    layer = Layer(name="environment", blob=BLOB, mount_points=("/home/me/venv",), marker="x")
    image = Image(
        source="host",
        architecture="x86_64",
        base=BLOB,
        layers=(layer,),
        python="/home/me/venv/bin/python",
        python_version="3.11.2",
        programs=("python", "torchrun"),
        packages={"torch": torch.version},
        torch=torch,
    )
    code = CodeRoot(name="project", tar=BLOB, file_count=1, mount_points=("/home/me/project",))
    members = {BLOB.member: BLOB, "recipe.json": BLOB}
    recipe = recipe.model_copy(update={"workdir": "/home/me/project"})
    site, chosen = site or Site(), make_flags(**flags)
    request = Request(
        bundle_id="0" * 64,
        manifest=Manifest(name=recipe.name, image=image, code=(code,), members=members),
        recipe=recipe,
        site=site,
        flags=chosen,
        shape=shape.decide(site.resources, recipe, chosen, image, scheduler, capacity),
        scheduler=scheduler,
        runtime=runtimes.named(chosen.runtime or site.runtime, site),
        store=Path("/scratch/store"),
        agent=Path("/scratch/store/agents/1"),
        secrets=(),
        after_jobs=(),
        view=NoFiles(),
        placeholders=Path("/home/me/placeholders"),
        capacity=capacity,
        defaults=defaults or {},
    )
    data = Binding(name="qa", kind="input", source="/lustre/qa", mount_points=("/data/qa",), read_only=True)
    fixed = params.read_overrides(recipe, chosen.params)
    return make_plan(request, Point("1234abcd", RunFolder(Path("/scratch/runs/1234abcd")), fixed, (data,)))
