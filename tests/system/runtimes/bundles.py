"""A program that writes down what it sees of its container."""

import json
from contextlib import ExitStack, contextmanager

from tests.stack.system import IS_ROOT

AWKWARD = "a,b 'c' \"d\" $HOME $(id) `id` \\n é\nsecond line"

RECIPE = """\
command: python main.py
launcher: srun
secrets: [API_TOKEN]
"""

PROGRAM = """\
import getpass, json, os, sys

seen = {
    "arguments": sys.argv[1:],
    "variables": {name: os.environ.get(name) for name in ("VALUE", "API_TOKEN", "OF_THE_SHELL", "HOME", "LANG")},
    "python": sys.executable,
    "folder": os.getcwd(),
    "code": open("data/words").read(),
    "user": [os.getuid(), getpass.getuser()],
    "writable": [os.access(path, os.W_OK) for path in (".", sys.prefix, "/usr")],
}
print("rank", os.environ["RANK"], "is done")
with open(f"{os.environ['RUNPACK_OUTPUT']}/seen-{os.environ['RANK']}.json", "w") as file:
    json.dump(seen, file)
"""


@contextmanager
def own_small_store(user):
    """Leaves the shared store. A base that is built meanwhile has no compiler, and so is quick to pack and convert."""
    user.use_own_store()
    with ExitStack() as mounts:
        for folder in ("/usr/lib/gcc", "/usr/include", "/usr/share/zoneinfo") if IS_ROOT else ():
            mounts.enter_context(user.mounted(folder, "-t", "tmpfs", "tmpfs"))
        yield


def run(user, bundle, name, *flags, env=None, **options):
    """Runs it to its end, in the run folder `name`."""
    shell = {"API_TOKEN": AWKWARD[::-1], "OF_THE_SHELL": "leak", **(env or {})}
    flags = ("--run-dir", user.dir / name, "--wait", "--env", f"VALUE={AWKWARD}", *flags)
    return user.runpack("run", bundle, *flags, "--", AWKWARD, "", env=shell, **options)


def seen(user, name, rank=0):
    return json.loads((user.dir / name / f"output/seen-{rank}.json").read_text())


def runtime_of(user, name):
    return json.loads((user.dir / name / "run.json").read_text())["runtime"]


def first_on_path(user, folder):
    return {"PATH": f"{folder}:{user.env['PATH']}"}
