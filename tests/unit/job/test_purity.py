"""Making a plan and its script touches no file, program or socket."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from runpack.base.shell import library
from runpack.job.plan.script import job_script
from runpack.recipe.site import Site
from runpack.runtimes.table import RUNTIMES
from runpack.schedulers.scheduler import Capacity
from runpack.schedulers.table import SCHEDULERS
from tests.support.planning import load, plan

AUDITED = ("open", "os.", "subprocess.", "socket.", "shutil.", "glob.", "tempfile.", "ctypes.")
UNAUDITED = ("stat", "lstat", "access", "readlink", "getcwd")  # Python raises no event for these
RECIPE = """
params: {lr: 1e-4}
configs: {train.yaml: {lr: "${{ lr }}"}}
resources: {nodes: 2, gpus_per_node: 2, time: 60}
requeue: true
steps:
  - {name: prepare, command: python prepare.py}
  - {name: train, command: "torchrun train.py ${{ config }}/train.yaml"}
  - {name: score, launcher: srun, command: python score.py}
"""


class Forbidden(BaseException):
    """Not an Exception, so that no handler takes it for a missing file."""


def refuse(what):
    """Lets through only the loading of code: modules, and the package's own shell files."""
    frame = sys._getframe()
    while frame:
        is_own_shell = frame.f_code is library.__wrapped__.__code__ and frame.f_locals["package"].startswith("runpack.")
        if is_own_shell or frame.f_code.co_filename == "<frozen importlib._bootstrap>":
            return
        frame = frame.f_back
    raise Forbidden(what)


@pytest.fixture(scope="module")
def no_io():
    armed = []

    def audit(event, arguments):
        if armed and event.startswith(AUDITED):
            refuse((event, arguments))

    def guarded(function):
        return lambda *arguments, **keywords: refuse((function, arguments)) or function(*arguments, **keywords)

    @contextmanager
    def forbidding():
        with pytest.MonkeyPatch.context() as patch:
            for name in UNAUDITED:
                patch.setattr(os, name, guarded(getattr(os, name)))
            armed.append(True)
            try:
                yield
            finally:
                armed.clear()

    sys.addaudithook(audit)  # it cannot be removed, only disarmed
    return forbidding


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("executor", [scheduler.name for scheduler in SCHEDULERS])
def test_a_plan_and_its_script_are_made_without_any_io(tmp_path, no_io, executor, runtime):
    recipe, site = load(tmp_path, RECIPE), Site(setup=("module load cuda",), stage_image="/local")

    with no_io():
        script = job_script(plan(recipe, site=site, executor=executor, capacity=Capacity(2, 4), runtime=runtime))

    assert script.count("\nrun_step ") == 3


@pytest.mark.parametrize("touch", [Path.read_bytes, os.path.exists, lambda path: os.listdir(path.parent)])
def test_the_guard_of_that_test_stops_a_read_a_look_and_a_listing(no_io, touch):
    with pytest.raises(Forbidden), no_io():
        touch(Path(__file__))
