"""A colleague who has only an archive: of a run, to change its code, or of a sweep, with its results."""

import json

import pytest

from tests.stack import tools
from tests.support.jobs import Lab

TRAIN = """
    import os, sys
    lr = float(sys.argv[1])
    os.makedirs("saved")
    open("saved/model.pt", "w").write(str(lr))
    open("saved/optimizer.pt", "w").write("large")
    for step in range(1, 4):
        print(f"step={step} loss={abs(lr - 2) + 1 / step}")
"""


@pytest.fixture
def colleague(_workstation, _new_user):
    with _new_user(*_workstation) as person:
        person.use_own_store()
        yield person


def test_their_copy_runs_in_the_image_in_place_of_its_editable_install(user, colleague):
    package = "from pathlib import Path\nDEPTH = 1\nDATA = Path(__file__).parents[2] / 'data/rows.txt'\n"
    main = "import os, model, helper; print(model.DEPTH, helper.NAME, os.environ['MODE'], model.DATA.read_text())\n"
    root = user.project({"src/model/__init__.py": package, "main.py": main, ".gitignore": "data/\n"})
    user.write(root / "data/rows.txt", "ours")
    library = user.project({"helper.py": "NAME = 'helper'\n"}, "library")
    user.run(tools.PYTHON, "-m", "venv", "--without-pip", root / ".venv")
    user.write(next(root.glob(".venv/lib/*/site-packages")) / "editable.pth", f"{root}/src\n{library}\n")
    user.runpack("run", "--name", "first", "--", "main.py", cwd=root, env={"MODE": "fast"})
    user.write(library / "helper.py", "NAME = 'edited'\n")
    assert "1 edited fast ours" in user.runpack("run", "--image", "first", "--", "main.py", cwd=root).stdout
    user.runpack("export", "first", "-o", colleague.dir / "paper.tar", cwd=root)
    user.run("rm", "-rf", root, library)

    colleague.runpack("checkout", "paper.tar", "theirs")
    colleague.run("sed", "-i", "s/DEPTH = 1/DEPTH = 2/", "theirs/src/model/__init__.py")
    colleague.write("theirs/data/rows.txt", "theirs")
    for flags in ((), ("--isolated",)):
        done = colleague.runpack("run", "--image", "../paper.tar", *flags, "--", "uv", "run", "main.py", cwd="theirs")
        assert "2 helper fast theirs" in done.stdout
        assert f"code from paper.tar, as it was frozen: {library}" in done.stderr

    found = json.loads(colleague.runpack("diff", "../paper.tar", "last", "--json", cwd="theirs", check=False).stdout)
    differences = {difference["topic"]: difference for difference in found["differences"]}
    changed = [line for line in differences["code"]["patch"].splitlines() if line.startswith(("-D", "+D", "diff"))]
    assert changed == ["diff --git a/src/model/__init__.py b/src/model/__init__.py", "-DEPTH = 1", "+DEPTH = 2"]
    assert differences.keys().isdisjoint({"image", "packages", "env", "command", "recipe"})
    assert "identical" in colleague.runpack("reproduce", cwd="theirs").stdout
    assert not root.exists()

    other = colleague.project({"other.py": "import model; print('depth', model.DEPTH)\n"})
    assert "depth 1" in colleague.runpack("run", "--image", "../paper.tar", "--", "other.py", cwd=other).stdout


def test_a_sweep_travels_with_its_chosen_results_and_is_compared_and_reproduced(user, colleague, tiny_venv):
    lab = Lab(user, tiny_venv).project("command: train.py ${{ lr }}\nsweep: {lr: [1, 2]}", train=TRAIN)
    user.runpack("run", "--name", "grid", cwd=lab.root)
    archive = colleague.dir / "paper.tar"
    refused = user.runpack("export", "grid", "-o", archive, "--with-results", "*.bin", cwd=lab.root, check=False)
    assert "has no results like *.bin" in refused.stderr and not archive.exists()
    user.runpack("export", "grid", "-o", archive, "--with-results", "model.pt", cwd=lab.root)

    colleague.runpack("checkout", "paper.tar", "results", "--results")
    files = sorted(path for path in (colleague.dir / "results").rglob("*") if path.is_file())
    assert [(file.name, file.read_text()) for file in files] == [("model.pt", lr) for lr in ("1.0", "2.0")]
    table = json.loads(colleague.runpack("compare", "paper.tar", "--json").stdout)
    assert [(run["run"][-2:], run["settings"], run["best"]) for run in table["runs"]] == [
        (":1", {"lr": "2"}, True),
        (":0", {"lr": "1"}, False),
    ]
    assert "identical: of the sweep's 2 completed points, 2 identical" in colleague.runpack("reproduce", archive).stdout

    model = next((user.dir / "runpack-home/runs").glob("*/points/*/work/project/saved/model.pt"))
    user.write(model, "changed afterwards")
    refused = user.runpack("export", "grid", "-o", "again.tar", "--with-results", cwd=lab.root, check=False)
    assert "changed after run" in refused.stderr
