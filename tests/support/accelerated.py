"""Plans of recipes that start accelerate."""

from dataclasses import replace
from types import SimpleNamespace

from runpack.job.plan.plan import make_plan
from tests.support.planning import load, plan

TYPED = "command: accelerate launch --num_processes 8 train.py\n"
CONFIGURED = "command: accelerate launch --config_file ddp.yaml train.py\n"
CONFIG = "compute_environment: LOCAL_MACHINE\ndistributed_type: MULTI_GPU\nnum_machines: 1\nnum_processes: 8\n"


def planned(folder, text, **options):
    """The plan of a recipe in an image that has accelerate and mpiexec, with CONFIG as ddp.yaml."""
    (folder / "ddp.yaml").write_text(CONFIG)
    recipe = load(folder, text)
    # The shape does not depend on the launcher, and srun needs nothing of the image.
    plain = tuple(step.model_copy(update={"launcher": "srun"}) for step in recipe.steps)
    first = plan(recipe.model_copy(update={"steps": plain}), **options)
    manifest = first.request.manifest
    image = manifest.image.model_copy(update={"packages": {"accelerate": "1.0", "mpich": "5.0"}})
    request = replace(
        first.request,
        recipe=recipe,
        manifest=manifest.model_copy(update={"image": image}),
        view=SimpleNamespace(glob=list, read=lambda _path: CONFIG.encode()),
        mpi_interfaces=("pmi2",),
        is_own=True,
    )
    return make_plan(request, first.point)
