"""What freezing costs."""

import itertools
import json
import statistics
import zipfile
from pathlib import Path

from benchmarks.bench import Bench, faster, row, within

BUILD = ("runpack", "build", "--", "torchrun", "all_reduce.py")
THIN_BUILD = (*BUILD[:2], "--thin", "-o", "thin.tar", *BUILD[2:])


def measure(bench: Bench) -> None:
    first = _first_build(bench)
    sandbox = _same_files(bench)
    floor = 'mksquashfs "$0" floor.sqfs -noappend -comp zstd -Xcompression-level 3 && openssl sha256 floor.sqfs'
    packed = bench.median("bash", "-c", f"cd .. && {floor}", sandbox, before=lambda: bench.user.run("sync"))
    within("first build", first, "mksquashfs + sha256", packed, 1.6)

    edits = itertools.count()

    def edit() -> None:
        bench.user.write(bench.project / "model.py", f"WIDTH = {next(edits)}\n")
        bench.user.run("sync")

    faster("rebuild after a one-line edit", bench.median(*BUILD, before=edit, times=2), "first build", first, 6)
    faster("the same, `--thin`", bench.median(*THIN_BUILD, before=edit, times=2), "first build", first, 12)
    thin, full = (bench.size(bench.project / name) for name in ("thin.tar", "bundle.tar"))
    share = f"under 1%: {'met' if thin < full / 100 else 'missed'}"
    row("its size", f"{thin / 1e3:.0f} kB", f"full: {full / 1e6:.0f} MB", f"{thin / full:.2%}", share)

    seconds, growth, before = [], [], bench.size(bench.home)
    for number in range(bench.repeats):
        bench.user.run("python", "-m", "pip", "install", "--no-index", _small_wheel(bench, f"small{number}"))
        bench.user.run("sync")
        size = bench.size(bench.home)
        seconds.append(bench.time(*BUILD))
        growth.append(bench.size(bench.home) - size)
    faster("rebuild after installing a small package", statistics.median(seconds), "first build", first, 3)
    grown = statistics.median(growth)
    share = f"under 20%: {'met' if grown < before / 5 else 'missed'}"
    row("the store grows by", f"{grown / 1e6:.0f} MB", f"store: {before / 1e6:.0f} MB", f"{grown / before:.0%}", share)


def measure_other_tools(bench: Bench) -> None:
    first, sandbox = _first_build(bench), _same_files(bench)
    build = ("apptainer", "build", "--force")
    sif = bench.user.dir / "other.sif"
    zstd = bench.median(*build, "--mksquashfs-args=-comp zstd -Xcompression-level 3", sif, sandbox)
    faster("first build", first, "`apptainer build`, zstd", zstd, 2.5)
    faster("first build", first, "`apptainer build`, defaults", bench.median(*build, sif, sandbox), 12)
    archive = bench.user.dir / "venv.tar.gz"
    faster("first build", first, "venv-pack", bench.median(bench.helpers / "venv-pack", "-qf", "-o", archive))


def _first_build(bench: Bench) -> float:
    if "first" not in bench.seconds:
        bench.seconds["first"] = bench.median(*BUILD, before=bench.empty_store)
    return bench.seconds["first"]


def _same_files(bench: Bench) -> Path:
    """The image's files as one folder, base included, for the other tools to pack."""
    sandbox: Path = bench.user.dir / "sandbox"
    if not sandbox.exists():
        image = json.loads(bench.user.runpack("inspect", "--json", bench.project / "bundle.tar").stdout)["image"]
        blobs = bench.home / "store/blobs/sha256"
        bench.user.run("apptainer", "build", "--sandbox", sandbox, blobs / image["base"]["sha256"])
        for layer in image["layers"]:
            target = f"{sandbox}{layer['mount_points'][0]}"
            bench.user.run("mkdir", "-p", target)
            bench.user.run("unsquashfs", "-force", "-dest", target, blobs / layer["blob"]["sha256"])
    return sandbox


def _small_wheel(bench: Bench, name: str) -> Path:
    wheel: Path = bench.user.dir / f"{name}-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr(f"{name}/__init__.py", "VALUE = 1\n" * 3000)
        archive.writestr(f"{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        archive.writestr(f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{name}-1.0.dist-info/RECORD", "")
    return wheel
