"""What freezing costs."""

import itertools
import zipfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.bench import Bench, faster, row, within
from runpack.base.report import human_size
from runpack.runtimes.squashfs import LEVEL

BUILD = ("runpack", "build", "--", "torchrun", "all_reduce.py")
THIN_BUILD = (*BUILD[:2], "--thin", "-o", "thin.tar", *BUILD[2:])
_ZSTD = f"-comp zstd -Xcompression-level {LEVEL}"
_FLOOR = f'cd .. && mksquashfs "$0" floor -noappend {_ZSTD} && openssl sha256 floor'


def measure(bench: Bench) -> None:
    numbers, store_sizes = itertools.count(), []

    def install() -> None:
        bench.user.run("python", "-m", "pip", "install", "--no-index", _small_wheel(bench, f"small{next(numbers)}"))
        store_sizes.append(bench.size(bench.home))

    def only_the_system() -> None:
        bench.empty_store()
        bench.user.activate(empty)
        bench.time(*THIN_BUILD[:5], "--", "python", "model.py")
        bench.user.activate(bench.venv)

    empty = bench.user.dir / "empty-venv"
    bench.user.run("/usr/bin/python3", "-m", "venv", "--without-pip", empty)
    bench.time(*BUILD)
    sandbox = _same_files(bench)
    other_tools = _other_tools(bench, sandbox) if bench.slow_baselines else []
    venv_alone, second, floor, first, edited, thin, installed, *theirs = bench.medians(
        bench.timed("bash", "-c", _FLOOR, bench.venv),
        bench.timed(*THIN_BUILD, before=only_the_system),
        bench.timed("bash", "-c", _FLOOR, sandbox),
        bench.timed(*BUILD, before=bench.empty_store),
        bench.timed(*BUILD, before=bench.edit),
        bench.timed(*THIN_BUILD, before=bench.edit),
        bench.timed(*BUILD, before=install),
        *(bench.timed(*tool.argv) for tool in other_tools),
    )

    within("first build on a machine", first, "mksquashfs + sha256", floor)
    for tool, seconds in zip(other_tools, theirs, strict=True):
        faster("the same", first, tool.name, seconds)
    within("first build of a second environment, `--thin`", second, "mksquashfs + sha256 of its venv", venv_alone)
    faster("rebuild after a one-line edit", edited, "first build", first)
    faster("the same, `--thin`", thin, "first build", first)
    _share("its size", bench.size(bench.project / "thin.tar"), "full", bench.size(bench.project / "bundle.tar"))
    faster("rebuild after installing a small package", installed, "first build", first)
    _share("the store grows by", bench.size(bench.home) - store_sizes[-1], "store", store_sizes[-1])
    bench.empty_store()
    minimal = bench.time("env", "RUNPACK_SYSTEM=minimal", *BUILD)
    row(
        "first build with `system: minimal`, once",
        f"{minimal:.2f} s, {human_size(bench.size(bench.project / 'bundle.tar'))}",
    )


class _Tool(NamedTuple):
    name: str
    argv: tuple[object, ...]


def _other_tools(bench: Bench, sandbox: Path) -> list[_Tool]:
    build, files = ("apptainer", "build", "--force"), (bench.user.dir / "other.sif", sandbox)
    return [
        _Tool("`apptainer build`, zstd", (*build, f"--mksquashfs-args={_ZSTD}", *files)),
        _Tool("`apptainer build`, defaults", (*build, *files)),
        _Tool("venv-pack", (bench.helpers / "venv-pack", "-qf", "-o", bench.user.dir / "venv.tar.gz")),
    ]


def _share(work: str, size: int, other: str, whole: int) -> None:
    row(work, human_size(size), f"{other}: {human_size(whole)}", f"{100 * size / whole:.2g}%")


def _same_files(bench: Bench) -> Path:
    """The image's files as one folder, base included, for the other tools to pack."""
    sandbox: Path = bench.user.dir / "sandbox"
    image, blobs = bench.image(), bench.blobs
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
