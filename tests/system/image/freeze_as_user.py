"""Run by the ordinary user: freezes SOURCE [CODE_ROOT...] and prints the outcome as JSON."""

import json
import os
import sys
from contextlib import contextmanager
from pathlib import Path

from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.bundle.store import Store
from runpack.freeze.image.freeze import freeze_image
from runpack.recipe.image_source import ImageSource
from runpack.runtimes import apptainer


class Recorder(Reporter):
    def __init__(self):
        self.tasks, self.warnings, self.notes = [], [], []

    def note(self, message):
        if not message.startswith("Packing "):  # that depends on what other tests have left in the store
            self.notes.append(message)

    def warn(self, message):
        self.warnings.append(message)

    @contextmanager
    def task(self, title, total_bytes=None):
        self.tasks.append(title.split()[1])
        if self.tasks[-1] == "environment" and (path := os.environ.get("WRITE_WHILE_PACKING")):
            Path(path).write_text("x = 2\n")
        if self.tasks[-1] == "environment" and (path := os.environ.get("LINK_WHILE_PACKING")):
            os.link(path, Path.home() / os.urandom(4).hex())
        yield lambda _amount: None


def main(source, *roots):
    recorder = Recorder()
    try:
        frozen = freeze_image(
            ImageSource.model_validate({"from": source}),
            base_dir=Path.cwd(),
            code_roots=[Path(root) for root in roots],
            store=Store(Path(os.environ["RUNPACK_HOME"], "store")),
            runtime=apptainer.require(),
            reporter=recorder,
        )
    except RunpackError as error:
        return {"error": str(error)}
    files = {
        name: [str(file) for file in getattr(frozen, name)]
        for name in ("settings_files", "private", "prefixes", "hollow", "loose_files")
    }
    return vars(frozen) | vars(recorder) | {"image": frozen.image.model_dump(), **files}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
