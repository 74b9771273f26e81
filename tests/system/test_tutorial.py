"""The tutorial's commands, as they stand there, print what it shows."""

import re
import shutil

import pytest

from tests.stack import account, tools
from tests.stack.system import CHECKOUT, call
from tests.support.training import COLLECT_SELDOM

pytestmark = pytest.mark.early

PAGE = (CHECKOUT / "docs/tutorial.md").read_text()
PROJECT = CHECKOUT / "recipes/lora"
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_NEXT = "=== the next command ==="


def session():
    """Each command with the lines that follow it."""
    blocks = re.findall(r"^```console\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
    return [entry.splitlines() for block in blocks for entry in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]]


def words(text):
    """Not ids, numbers, paths and drawings, which no two machines have alike."""
    return [
        word for word in text.split() if re.fullmatch(r"[A-Za-z_]+[:,.]?", word) and not re.fullmatch("[a-f]{7,}", word)
    ]


def test_the_tutorial_works_as_written(slurm_user):
    user = slurm_user
    shutil.copytree(PROJECT, user.dir / "recipes/lora")
    shutil.copytree(tools.hub_cache(MODEL), user.home / ".cache/huggingface/hub", symlinks=True)
    call("chown", "-hR", f"{account.UID}:{account.GID}", user.dir / "recipes", user.home)
    wheels = tools.train_wheels()
    user.env |= {"UV_FIND_LINKS": str(wheels), "UV_NO_INDEX": "1", "UV_OFFLINE": "1", "HF_HUB_OFFLINE": "1"}
    user.env["OMP_NUM_THREADS"] = "1"  # the nodes claim more CPUs than there are
    del user.env["RUNPACK_SYSTEM"]
    user.env["PATH"] += f":{tools.runners()}"
    script = "".join(f"echo {_NEXT}\n{command}\n" for command, *_ in session())
    hook = user.write(COLLECT_SELDOM.name, COLLECT_SELDOM.read_text())
    script = script.replace("\ngit init", f"\ncp {hook} .venv/lib/python3*/site-packages\ngit init")  # only for speed

    printed = user.run("bash", "-e", user.write("session.sh", f"exec 2>&1\n{script}"), timeout=1800).stdout

    print(printed)
    for (command, *shown), output in zip(session(), printed.split(_NEXT)[1:], strict=True):
        assert set(words("\n".join(shown))) - {"KB", "kB", "MB", "GB"} <= set(words(output)), command
    assert not re.findall("^warning: (?!compute nodes probably cannot see).*", printed, re.MULTILINE)  # it is /var/tmp
    assert f"```yaml\n{(PROJECT / 'runpack.yaml').read_text()}```" in PAGE
    assert (user.home / "grid.png").read_bytes().startswith(b"\x89PNG")
    assert len((user.home / "table.csv").read_text().splitlines()) == 7
    assert float(re.search(r"test_accuracy=(\S+)", printed)[1]) > 0.75
    assert re.findall(r"^[-+]\w.*", printed.split(_NEXT)[-1], re.MULTILINE) == [
        f"{sign}NEGATED = {share}  # the share of reviews with a negation" for sign, share in (("-", 0.5), ("+", 0.2))
    ]
    assert "loss: " in printed.split(_NEXT)[-1]  # so the edited package is the one that ran
    assert next(user.home.glob("adapter/**/adapter_model.safetensors")).stat().st_size > 100_000
