"""Sources of an image that are refused before any runtime is needed."""

import pytest

from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.bundle.store import Store
from runpack.freeze.image import on_base
from runpack.freeze.image.source import ImageRequest
from runpack.recipe.image_source import ImageSource


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        ({"from": "docker://Upper/Case"}, "is not the name of an image"),
        ({"from": "library://alpine"}, "cannot use the image"),
        ({"from": "."}, "neither an Apptainer sandbox"),
        ({"from": "a.sif", "args": {"A": "b"}}, "only for a Dockerfile"),
        ({"from": "a.sif", "requirements": "absent.txt"}, "absent.txt is not a file"),
    ],
)
def test_a_source_that_cannot_work_is_named(tmp_path, image, cause):
    request = ImageRequest(ImageSource.model_validate(image), tmp_path, (), Store(tmp_path / "store"), None, Reporter())
    with pytest.raises(RunpackError, match=cause):
        on_base.freeze(request)
