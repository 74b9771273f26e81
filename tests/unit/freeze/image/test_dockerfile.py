"""A Dockerfile gives the same image with and without an engine, or is refused."""

from pathlib import Path

import pytest

from runpack.base.errors import RunpackError
from runpack.freeze.image.bases import without_engine


@pytest.mark.parametrize(
    "lines",
    [
        "COPY --chown=1:1 Dockerfile /opt/",
        "WORKDIR /app\nCOPY Dockerfile .",
        "WORKDIR /app\nCOPY Dockerfile /app",
        "RUN true\nCOPY Dockerfile /opt/",
        "COPY Dockerfile /tmp/",
        "COPY *.txt /opt/",
        "RUN --mount=type=cache,target=/x true",
        'RUN ["echo", "a"]',
        "RUN cat <<END",
        'SHELL ["/bin/bash", "-c"]',
        "ENV A b c",
        "ENV A= B=1",
        "ENV A=1 B=$A",
        "ARG V=1\nENV A=$V",
        "ENV A=$HOME/bin",
        "ENV A=$(id)",
        "ADD data.tar.gz /opt",
        "USER nobody",
        "FROM other",
    ],
)
def test_what_the_converter_gets_wrong_is_refused_with_its_line(lines, tmp_path):
    text = f"FROM base\n\n# a comment\n{lines}\n"
    with pytest.raises(RunpackError, match=f"Dockerfile:{text.count(chr(10))}: only Docker can build") as refusal:
        without_engine.vet(Path("Dockerfile"), text, tmp_path, {})
    assert "definition file" in refusal.value.hint
