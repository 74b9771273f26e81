"""Freezes images as an ordinary user, and starts containers from them as a job does."""

import csv
import io
import json
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

from runpack.bundle.image import Image
from runpack.bundle.store import Store
from runpack.runtimes import squashfs
from tests.stack import tools

CANARY = "canary-7Qx91"


class Builder:
    def __init__(self, user):
        self.user = user
        self._driver = user.write("freeze.py", Path(__file__).with_name("freeze_as_user.py").read_text())
        self._python = Path(shutil.which("runpack", path=user.env["PATH"])).parents[1] / "venv/bin/python"

    def venv(self, name="venv", *options, python=tools.PYTHON):
        """Makes and activates one. Returns its site-packages."""
        self.user.run(python, "-m", "venv", "--without-pip", *options, self.user.dir / name)
        self.user.activate(self.user.dir / name)
        return next((self.user.dir / name).glob("lib/python*/site-packages"))

    def install(self, site, name, version="1.0", direct_url=None):
        info = site / f"{name}-{version}.dist-info"
        self.user.write(info / "METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        self.user.write(site / name / "__init__.py", f"version = {version!r}\n")
        if direct_url:
            self.user.write(info / "direct_url.json", json.dumps(direct_url))

    def library(self, path, source, *options):
        file = self.user.write(path, "")
        soname = f"-Wl,-soname,{file.name}"
        self.user.run("gcc", "-shared", "-fPIC", soname, "-o", file, "-xc", "-", *options, input=source)
        return file

    def freeze(self, source="host", *code_roots, env=None):
        outcome = self._outcome(source, *code_roots, env=env)
        assert "error" not in outcome, outcome["error"]
        return SimpleNamespace(**outcome | {"image": Image.model_validate(outcome["image"])})

    def refusal(self, source="host", *code_roots, env=None):
        return self._outcome(source, *code_roots, env=env)["error"]

    def path(self, blob):
        return Store(Path(self.user.env["RUNPACK_HOME"], "store")).path(blob)

    def start(self, image, *argv, binds=()):
        """The output of a command that gets none of the image's variables."""
        mounts = [
            [f"src={self.path(layer.blob)}", f"dst={point}", "image-src=/", "ro"]
            for layer in image.layers
            for point in layer.mount_points
        ]
        mounts += [[f"src={source}", f"dst={point}"] for source, point in binds]
        options = [word for mount in mounts for word in ("--mount", _csv(["type=bind", *mount]))]
        isolation = ["--cleanenv", "--no-eval", "--no-home", "--no-mount", "tmp,cwd", "--pwd", "/"]
        return self.user.run("singularity", "exec", *isolation, *options, self.path(image.base), *argv).stdout

    def run(self, image, *argv, **options):
        variables = [f"{name}={value}" for name, value in image.env.items()]
        return self.start(image, "env", *variables, *argv, **options).strip()

    def python(self, image, code, **options):
        return self.run(image, "python", "-c", code, **options)

    def files_with_canary(self, apptainer, frozen, folder):
        assert CANARY not in json.dumps([frozen.image.model_dump(), frozen.requirements, frozen.conda_list])
        for layer in frozen.image.layers:
            if layer.name != "python":
                squashfs.unpack(squashfs.find_tool("unsquashfs", apptainer), self.path(layer.blob), folder / layer.name)
        assert list(folder.glob("environment/bin/python*"))
        return subprocess.run(["grep", "-rl", CANARY, folder], capture_output=True, text=True).stdout.split()

    def _outcome(self, *arguments, env):
        return json.loads(self.user.run(self._python, self._driver, *arguments, env=env).stdout)


def _csv(fields):
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields)
    return line.getvalue()
