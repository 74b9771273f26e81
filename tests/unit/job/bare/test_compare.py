"""`runpack compare` of runs as they really end: well, diverged, or failed with the best number."""

import csv
import io
from xml.etree import ElementTree

TRAIN = """
    import sys
    lr = float(sys.argv[2])
    for step in range(10, 60, 10):
        loss = float("nan") if lr > 5 and step > 20 else lr + 10 / step
        print(f"step={step} loss={loss} val_accuracy={1 - abs(lr - 2) / 10}")
    sys.exit(lr < 0.5)
"""


def test_runs_are_ranked_marked_written_and_drawn(lab):
    user = lab.project("command: train.py --lr ${{ lr }}\nsweep: {lr: [0.1, 1, 2, 9]}", train=TRAIN).user
    user.runpack("run", "--name", "grid", cwd=lab.root, check=False)
    user.runpack("run", "--tag", "extra", "--", "train.py", "--lr", "3", "--note", "=1+$x$", cwd=lab.root)

    def compare(*words, **options):
        return user.runpack("compare", *words, cwd=lab.root, **options)

    def ranked(*words):
        return [(row["lr"], row["best"]) for row in csv.DictReader(io.StringIO(compare(*words, "--csv").stdout))]

    png, pdf, svg = (user.dir / f"plot.{kind}" for kind in ("png", "pdf", "svg"))
    assert ranked("grid", "--plot", pdf) == [("2", "true"), ("1", "false"), ("9", "false"), ("0.1", "false")]
    assert ",'=1+$x$," in compare("grid", "--tag", "extra", "--csv", "--plot", png).stdout

    text = compare("grid", "--sort", "loss").stdout
    assert [line.split()[2] for line in text.splitlines()[1:5]] == ["1", "2", "0.1", "9"]
    assert text.splitlines()[1].split()[1:] == ["completed", "1", "1.200", "*", "0.9000"]
    assert "(ends in nan or inf)" in text and "step" in text.partition("└")[2]

    compare("grid", "last", "--plot", svg)
    for file, start in ((png, b"\x89PNG"), (pdf, b"%PDF"), (svg, b"<?xml")):
        assert file.read_bytes().startswith(start)
    assert ElementTree.parse(svg).getroot().tag.endswith("svg")
