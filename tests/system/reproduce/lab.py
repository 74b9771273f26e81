"""The lab of experiments, with short cuts that spare a command."""

import hashlib
import json
import tarfile

from tests.support import experiments


class Lab(experiments.Lab):
    def run_project(self, files, *options):
        """A thin build and a run in one."""
        self.project = self.user.project(files)
        return self.ask("run", "--wait", "--thin", "-o", self.bundle, *options, cwd=self.project)

    def run_training(self, *options, more=""):
        self.user.write("data/a.txt", "3")
        self.user.write("data/b.txt", "5")
        return self.run_project({"train.py": experiments.TRAIN, "runpack.yaml": experiments.RECIPE + more}, *options)

    def manifest(self):
        """The bundle's, with its id."""
        with tarfile.open(self.bundle) as tar:
            content = tar.extractfile("manifest.json").read()
        return json.loads(content) | {"id": hashlib.sha256(content).hexdigest()}
