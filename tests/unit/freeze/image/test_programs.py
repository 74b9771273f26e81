"""Which words of a project count as the name of a program."""

import pytest

from runpack.freeze.image.host.programs import Programs
from runpack.freeze.image.host.shell import Shell


@pytest.fixture
def names_opt(tmp_path):
    (tmp_path / "opt").touch(0o755)
    programs = Programs(Shell({"PATH": str(tmp_path)}), (), lambda real: not real.startswith(str(tmp_path)))
    return lambda text: str(tmp_path / "opt") in programs.named_in([text.encode()])


@pytest.mark.parametrize(
    "text",
    [
        'run(["opt", file])',
        "os.system('cat a | opt b')",
        "x=$(opt a)",
        "timeout -k 5 20 opt a",
        "LEVEL=2 opt a",
        "  srun opt a",
        "cmd: opt -O2",
        "$LLVM/bin/opt a",
    ],
)
def test_a_command_names_its_program(names_opt, text):
    assert names_opt(text)


@pytest.mark.parametrize(
    "text", ["opt = Adam()", "opt.step()", "train(model, opt)", "# opt -O2", "'adopt it'", "'optim'"]
)
def test_a_variable_a_comment_or_a_part_of_a_word_does_not(names_opt, text):
    assert not names_opt(text)
