import pytest

from runpack.base.report import Reporter
from runpack.base.shell import ScriptPath
from runpack.bundle.bundle import Bundle
from runpack.bundle.image import Image
from runpack.bundle.manifest import RECIPE, Manifest
from runpack.bundle.store import Store
from runpack.credentials.scanner import Scanner
from runpack.freeze import build_report
from runpack.freeze.image.source import FrozenImage
from runpack.freeze.named_paths import declared_paths, find_mentions
from runpack.freeze.resolve import resolve
from runpack.freeze.survey import Surveyor
from runpack.launchers import LAUNCHERS
from runpack.paths.mounts import bound_mounts, plan_mounts
from runpack.paths.resolve import locate
from runpack.recipe import draft as drafts
from runpack.recipe.site import Site
from runpack.runs.record import Flags
from tests.support.trees import write


class Project(Reporter):
    """Takes a project's paths through a build and a run's look-up, with no image, and keeps what was said."""

    def __init__(self, folder):
        self.folder, self.root, self.store, self.said = folder, folder / "project", Store(folder / "store"), []
        self.note = self.warn = self.said.append

    def build(self, *arguments, recipe=""):
        command = " ".join(["main.py", *map(str, arguments)])
        write(self.root, {"main.py": "", "runpack.yaml": f"command: {command}\n{recipe}"})
        draft = drafts.from_file(self.root / "runpack.yaml", {}, LAUNCHERS)
        frozen, declared = resolve(draft), declared_paths(draft)
        named = find_mentions(frozen, declared)
        surveyor = Surveyor(draft, declared, named, None, (), (), self.store, Scanner({}), self)
        base = self.store.add(b"image")
        image = Image(source="host", architecture="x86_64", base=base, python="/bin/python", python_version="3.11")
        survey = surveyor.sort_paths(surveyor.freeze(), FrozenImage(image, ""))
        parts = {"code": survey.code.roots, "files": tuple(survey.files.values()), "paths": tuple(survey.paths)}
        manifest = Manifest.model_construct(name="project", image=image, **parts)
        members = {RECIPE: self.store.add(frozen.to_json())} | {blob.member: blob for blob in manifest.blobs}
        self.bundle = Bundle(manifest.model_copy(update={"members": members}).to_json(), self.store)
        build_report.describe(self.bundle.manifest, frozen, survey, self)
        return self.bundle.manifest.paths

    def locate(self, *arguments, **paths):
        return locate(self.bundle, Site(), Flags(arguments=tuple(map(str, arguments)), paths=paths), self).shared

    def mounts(self, *arguments):
        bound = list(bound_mounts(self.locate(*arguments), self.folder / "run"))
        return plan_mounts(self.bundle.manifest, bound, (), ScriptPath.of("/agent"))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
