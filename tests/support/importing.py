"""Imports a script, and renders the recipe as a run would."""

import glob
import re
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import pytest

from runpack.freeze.resolve import resolve
from runpack.importer.api import import_script, lint_script
from runpack.job.plan.params import sweep_points
from runpack.job.plan.render import Facts, render
from runpack.launchers import LAUNCHERS
from runpack.recipe import draft, site
from runpack.recipe.template import for_agent
from runpack.runs.record import Shape

SCRIPTS = Path(__file__).parent / "scripts"


def fill_todos(text, **values):
    """What a user does: gives each open param a value, and deletes the reminders."""
    text = re.sub(r"(?m)^  todo_line_\w+: # TODO.*\n", "", text)
    text = re.sub(r"(?m)^  (\w+): # TODO.*", lambda found: f"  {found[1]}: {values.get(found[1], 2)}", text)
    text = re.sub(r"(?m)^  (\w+): TODO .*", lambda found: f"  {found[1]}: {values.get(found[1], 2)}", text)
    return re.sub(r"(?m)^(image|workdir): \$TODO .*\n", "", text)


@dataclass
class Result:
    imported: object

    @property
    def text(self):
        return self.imported.recipe.read_text()

    @property
    def site(self):
        return site.read(self.imported.site)

    def notes(self, topic):
        return {note.line: note.text for note in self.imported.notes if note.topic == topic}

    def draft(self, **todos):
        filled = self.imported.recipe.with_name("filled.yaml")
        filled.write_text(fill_todos(self.text, **todos))
        return draft.from_file(filled, {}, LAUNCHERS)

    def recipe(self, **todos):
        return resolve(self.draft(**todos))

    def points(self, nodes=None, params=None, **todos):
        recipe = self.recipe(**todos)
        wish = recipe.resources
        gpus = wish.gpus_per_node or 0
        shape = Shape(nodes=nodes or wish.nodes, gpus_per_node=gpus, procs_per_node=wish.procs_per_node or gpus or 1)
        facts = Facts("run", shape, None, {}, lambda pattern: sorted(glob.glob(pattern)))
        return [render(recipe, recipe.steps, facts, point | (params or {}), {}) for point in sweep_points(recipe, {})]

    def commands(self, **options):
        return [[for_agent(w) for w in step.command] for point in self.points(**options) for step in point.steps]


@pytest.fixture
def script_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text):
        Path("job.slurm").write_bytes(text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode())
        return Path("job.slurm")

    return write


@pytest.fixture
def imported(script_file):
    def run(text, *arguments):
        result = Result(import_script(script_file(text), Path("runpack.yaml"), arguments, force=True))
        result.draft()  # every recipe loads once its TODOs are filled
        if "workdir:" not in result.text:
            result.recipe()
        return result

    return run


@pytest.fixture
def linted(script_file):
    return lambda text: [(found.line, found.severity, found.rule) for found in lint_script(script_file(text))]
