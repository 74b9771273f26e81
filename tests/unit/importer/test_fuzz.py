"""Damaged scripts give a clear error or a recipe that loads, never a traceback. FUZZ_ROUNDS tries more."""

import os
import random
import re
from contextlib import suppress
from pathlib import Path

import pytest

from runpack.base.errors import RunpackError
from runpack.importer import script
from runpack.importer.api import import_script, lint_script
from runpack.recipe import sbatch, yamlfile
from runpack.recipe.site import Site
from tests.support.importing import SCRIPTS, Result
from tests.unit.importer.test_shell import CASES

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 400))
SAMPLES = [*(path.read_text() for path in sorted(SCRIPTS.glob("*.slurm"))), *CASES.values()]
SHELL_PIECES = [
    *"\"'`\\$(){}[]<>|&;#=*!~%:,-0 \t\n\x7fé²\u2028",
    *"${ $( $(( )) [[ ]] <<E <<< ;; && || $@ $1 ${{ }} 99999999999999999999 -1 if fi do done case esac for".split(),
    *(f" {word} " for word in "srun torchrun python eval bash -c cd export read printf shift wait mpirun".split()),
]
HEADER_PIECES = [
    *(f" --{name}" for name in sorted(sbatch.LONG_NAMES)),
    *(f" -{letter}" for letter in sbatch.SHORT_NAMES),
    *["=", " ", "=2", " 2", "=0"] * 30,
    *"\"'\\#$%,:-@\té²/{",
    *["gpu:", "1-3", "99999999", "1:00:00", "USR1", "\n#SBATCH", " --own", " --gres=gpu:"] * 3,
]


def damaged(chance):
    text = chance.choice(SAMPLES)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(text) + 1)
        donor = chance.choice(re.findall(r"\S+\s?", chance.choice(SAMPLES)))
        text = (
            text[:at]
            + chance.choice(["", donor, *chance.choices(SHELL_PIECES, k=2)])
            + text[at + chance.choice([0, 0, 1, 9]) :]
        )
    return text


def with_random_header(chance):
    options = "".join(chance.choices(HEADER_PIECES, k=chance.randint(1, 6)))
    return f"#SBATCH {options}\nsrun {chance.choice(['python', 'torchrun'])} t.py $SLURM_NTASKS\n"


@pytest.mark.parametrize("make", [damaged, with_random_header])
def test_any_script_gives_a_recipe_that_loads_or_a_clear_error(script_file, monkeypatch, make):
    monkeypatch.setattr(script, "MAX_WORK", 500_000)  # so that the endless ones end sooner
    recipes = 0
    for seed in range(ROUNDS):
        text = make(random.Random(seed))
        path, result = script_file(text.encode()), None
        try:
            lint_script(path, ["a", "--fast"])
            with suppress(RunpackError):
                result = Result(import_script(path, Path("runpack.yaml"), ["a", "--fast"], force=True))
            if result:
                result.draft() if "workdir:" in result.text else result.points()
                assert not result.imported.site or yamlfile.read(result.imported.site).validate(Site)
                recipes += 1
        except Exception as error:
            raise AssertionError(f"seed {seed}:\n{text}") from error
    assert ROUNDS / 5 < recipes < ROUNDS
