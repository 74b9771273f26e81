import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.watched import Watched

PROGRAMS = Path(__file__).parent / "programs"


@pytest.fixture
def watched(tmp_path):
    return Watched(tmp_path)


def require(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")


@pytest.fixture
def compiled(watched):
    """Compiles a file of programs/, or a text, into the image."""

    def compile_it(name, *flags, source=None, compiler=("gcc",)):
        require(compiler[0])
        file = PROGRAMS / f"{name}.c"
        if source:
            file = watched.root / f"image/{Path(name).name}.c"
            file.write_text(source)
        output = watched.root / "image" / name
        subprocess.run([*compiler, "-Wall", "-Werror", "-o", output, file, *flags], check=True)
        return output

    return compile_it
