"""A Dockerfile gives the same image with and without an engine, or is refused."""

import json

from tests.system.image.teams import GREETING, LOGIN

DOCKERFILE = """\
ARG BASE
FROM ${BASE}
ARG WORD=default
LABEL purpose=tests
ENV A=1 B="two words" \\
    # a comment inside
    PATH=/opt/app:$PATH
env C three
COPY folder /opt
COPY file.txt /opt/app/
WORKDIR /opt/app
RUN cd /usr && export LEAK=1 && echo "it's #1" > /opt/app/quoted
RUN rm -rf /tmp/* && python3 -c 'import os; print([os.getenv(n) for n in "A B C WORD LEAK GREETING".split()])' > seen
CMD ["bash"]
"""
LOOK = """
import json, os, pathlib
files = {str(file): file.read_text() for file in pathlib.Path("/opt").rglob("*") if file.is_file()}
print(json.dumps([files, [os.getenv(name) for name in ("A", "B", "C", "WORD")], os.getenv("PATH").split(":")[:2]]))
"""


def test_the_engine_and_the_converter_build_the_same_image(team, pushed_image):
    team.write("Dockerfile", DOCKERFILE.replace("\n", "\r\n"))
    team.write("folder/inner/deep.txt", "deep")
    team.write("file.txt", "file")
    team.user.env |= LOGIN
    image = {"from": "Dockerfile", "args": {"BASE": pushed_image, "WORD": "it's $given"}}
    private_tmp = team.user.write("own-tmp/kept", "").parent
    with team.user.mounted("/tmp", "--bind", private_tmp):
        assert "converted and built with Apptainer" in team.build(image, "converted.tar").stderr
    assert (private_tmp / "kept").exists()
    assert "Building" not in team.build(image, "converted.tar").stderr
    team.use_engine()
    assert "with Docker" in team.build(image).stderr

    files, variables, path = expected = json.loads(team.python(LOOK))
    assert files["/opt/app/seen"].strip() == str(["1", "two words", "three", "it's $given", None, GREETING])
    assert (variables, path) == (["1", "two words", "three", None], ["/opt/app", "/opt/team/bin"])
    assert json.loads(team.python(LOOK, "converted.tar")) == expected
    assert "Taking the image" not in team.build(image).stderr


def test_a_failing_line_stops_the_build_with_or_without_an_engine(team, pushed_image):
    team.write("Dockerfile", f"FROM {pushed_image}\nRUN echo no $((6 * 7)) here && false && true\nRUN true\n")
    assert "| no 42 here" in team.refusal("Dockerfile", env=LOGIN)
    team.use_engine()
    assert "| no 42 here" in team.refusal("Dockerfile")
    assert team.engine.containers("no $((6 * 7)) here") == []
    assert "has no ARG BAES" in team.refusal({"from": "Dockerfile", "args": {"BAES": "x"}})
