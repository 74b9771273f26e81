"""The reference images in images/."""

import re

import pytest

from runpack.freeze.image.bases import without_engine
from tests.stack.system import CHECKOUT

IMAGES = CHECKOUT / "images"


@pytest.mark.parametrize("kind", ["cpu", "cuda", "rocm"])
def test_each_dockerfile_needs_no_engine_and_pins_what_its_definition_file_does(kind):
    file = IMAGES / f"{kind}.Dockerfile"
    vetted = without_engine.vet(file, file.read_text(), IMAGES, {})
    defaults = dict(re.findall(r"^ARG (\w+)=(.*)", file.read_text(), re.MULTILINE))
    assert vetted.parent == defaults["BASE"]
    assert dict(re.findall(r"^ +(BASE|TORCH|PIP_OPTIONS)=(.*)", file.with_suffix(".def").read_text(), re.M)) == defaults
