"""A small experiment in plain Python, and the commands that the tests put it through."""

import json
import tarfile
from pathlib import Path

from runpack.bundle import archive
from runpack.bundle.archive import Entry
from runpack.bundle.blob import Blob

TRAIN = """\
import json, os, pathlib, random, sys, time
data, rate, seed = pathlib.Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3]
random.seed(None if seed == "none" else seed)
loss = sum(float(file.read_text()) for file in sorted(data.iterdir()))
for step in range(1, 7):
    loss *= 1 - rate
    if step > 2:
        loss += random.random() * 1e-6
    print(f"step={step * 10} loss={loss!r}", flush=True)
    if step == 4:
        time.sleep(float(os.environ.get("PAUSE", 0)))
out = pathlib.Path(os.environ["RUNPACK_OUTPUT"])
(out / "model.bin").write_text(repr(loss))
(out / "metrics.json").write_text(json.dumps({"final": loss, "train_runtime": time.time()}))
(out / "train.log").write_text(str(time.time()))
(out / f"events.out.tfevents.{time.time()}").write_text("events")
"""
RECIPE = r"""
command: python train.py ${{ data }} ${{ rate }} ${{ seed }}
params: {rate: 0.5, seed: 1}
inputs: {data: ../data}
metrics: {loss: 'loss=(\S+)'}
"""


class ReproductionLab:
    """A user with a bundle. Its runs and reproductions come back as their JSON results."""

    def __init__(self, user, venv):
        self.user, self.dir = user, user.dir
        self.bundle = user.dir / "bundle.tar"
        self.store = user.dir / "runpack-home/store"
        user.activate(venv)

    def training(self, more=""):
        """Writes the experiment's data, and returns the files of its project."""
        self.user.write("data/a.txt", "3")
        self.user.write("data/b.txt", "5")
        return {"train.py": TRAIN, "runpack.yaml": RECIPE + more}

    def build_training(self, *options, more=""):
        return self.build(self.training(more), *options)

    def build(self, files, *options):
        self.project = self.user.project(files)
        return self.rebuild(*options)

    def rebuild(self, *options):
        return self.user.runpack("build", "-o", self.bundle, *options, cwd=self.project)

    def ask(self, command, *arguments, code=0, **options):
        """The JSON result of a command that must exit with `code`."""
        done = self.user.runpack(command, "--json", *arguments, check=False, **options)
        assert done.returncode == code, done.stdout + done.stderr
        return json.loads(done.stdout)

    def run(self, *options, **more):
        return self.ask("run", self.bundle, "--wait", *options, **more)

    def run_project(self, files, *options, **more):
        """A thin build and a run in one."""
        self.project = self.user.project(files)
        return self.ask("run", "--wait", "--thin", "-o", self.bundle, *options, cwd=self.project, **more)

    def run_training(self, *options, more=""):
        return self.run_project(self.training(more), *options)

    def manifest(self):
        """The bundle's, with its id."""
        with tarfile.open(self.bundle) as tar:
            content = tar.extractfile("manifest.json").read()
        return json.loads(content) | {"id": Blob.of(content).sha256}

    def refusal(self, *arguments, **options):
        done = self.user.runpack(*arguments, check=False, **options)
        assert done.returncode == 2, done.stdout + done.stderr
        return done.stderr

    def become_a_colleague(self):
        """Another home and an empty store."""
        self.user.run("mkdir", "colleague")
        self.store = self.dir / "colleague/.local/share/runpack/store"
        self.user.env["HOME"] = str(self.dir / "colleague")
        del self.user.env["RUNPACK_HOME"]


def drift(result):
    """The text about each topic."""
    found = result.get("drift", result.get("differences"))
    return {item["topic"]: "\n".join([item["summary"], *item["details"], item["patch"]]) for item in found}


def snapshot(folder):
    """Shows any write, even of the same bytes."""
    return {path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in Path(folder).rglob("*")}


def flip(file, offset):
    mode = file.stat().st_mode
    file.chmod(0o644)
    with file.open("r+b") as stream:
        stream.seek(offset)
        byte = stream.read(1)[0]
        stream.seek(offset)
        stream.write(bytes([byte ^ 1]))
    file.chmod(mode)


def forge(source, target, **edits):
    """A copy with edited JSON members and every hash made right again, as a stranger could write it."""
    with tarfile.open(source) as tar:
        members = {member.name: tar.extractfile(member).read() for member in tar}

    def rewrite(name, edit):
        if name in members:
            data = json.loads(members[name])
            edit(data)
            members[name] = json.dumps(data).encode()

    def rehash(data):
        data["members"] |= {name: Blob.of(members[name]).model_dump() for name in data["members"] if name in members}

    for key, edit in edits.items():
        rewrite({"record": "run/run.json", "files": "run/files.json"}.get(key, f"{key}.json"), edit)
    rewrite("manifest.json", rehash)
    rewrite("run/run.json", lambda record: record.update(bundle=Blob.of(members["manifest.json"]).sha256))
    rewrite("export.json", rehash)
    archive.write(target, [Entry(*member) for member in members.items()], lambda _amount: None)
    return target
