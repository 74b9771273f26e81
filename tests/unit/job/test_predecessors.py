"""Which runs a new one may continue."""

import pytest

from runpack.base.errors import RunpackError
from runpack.job import predecessors
from runpack.job.flags import make_flags
from runpack.recipe.site import Site
from runpack.runs.home import Home
from tests.support.catalog import CREATED, Catalog


@pytest.fixture
def parent_with(tmp_path, monkeypatch):
    """Takes the first point of a sweep that has yet to start for the parent."""
    runs = Catalog(tmp_path)
    runs.add("aaaaaaaa", points=[[], []], state="pending")
    monkeypatch.setattr("time.time", lambda: CREATED)
    home = Home(Site(runs=str(runs.runs), store=str(runs.home / "store")))
    return lambda *after: predecessors.parent(make_flags(from_run="aaaaaaaa.0", after=after), home, 0)


@pytest.mark.parametrize("awaited", ["aaaaaaaa.0", "aaaaaaaa"])
def test_a_live_point_can_be_continued_after_itself_or_its_sweep(parent_with, awaited):
    assert parent_with(awaited).record.id == "aaaaaaaa.0"


@pytest.mark.parametrize("awaited", [(), ("aaaaaaaa.1",)])
def test_a_live_point_that_is_not_awaited_is_refused(parent_with, awaited):
    with pytest.raises(RunpackError, match="still pending"):
        parent_with(*awaited)
