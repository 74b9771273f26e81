"""Whether time grows in proportion, and memory does not, at ten times the size."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, row
from runpack.agent.watcher.notes import Note, Report, Stamp, Use
from runpack.base.report import human_size
from tests.stack import tools


def measure(bench: Bench) -> None:
    user = bench.user
    bench.empty_store()  # or `ls` would also read the sweeps of the section before
    user.run("/usr/bin/python3", "-m", "venv", "--without-pip", "small-venv")
    venv = user.dir / "small-venv"
    user.activate(venv)
    user.runpack("build", "--thin", "-o", "thin.tar", "--", "model.py", cwd=bench.project)  # packs the base
    finished = json.loads(user.runpack("run", "thin.tar", "--local", "--json", cwd=bench.project).stdout)

    def source_files(count: int) -> tuple[Path, list[str]]:
        project = user.project({"main.py": ""}, name=f"files-{count}")
        for number in range(count):
            user.write(project / f"package{number // 100}/module{number}.py", f"VALUE = {number}\n" * 100)
        user.run("sh", "-c", "git add -A && git commit -qm More", cwd=project)
        return project, ["build", "--thin", "--", "main.py"]

    def runs(count: int) -> tuple[Path, list[str]]:
        for number in range(count):
            folder = bench.home / f"runs/{number:08x}"
            if not folder.exists():
                for name in ("run.json", ".runpack/events"):
                    user.write(folder / name, Path(finished["folder"], name).read_bytes())
        return bench.project, ["ls"]

    def compared(count: int, values: int) -> tuple[Path, list[str]]:
        program = f"for n in range({values}): print(f'step={{n}} loss={{1 / (n + 1)}}')"
        original = _run_of(bench, program, f"values-{count}-{values}")
        return bench.project, ["compare", *(str(_copy(user, original, n, "curves.json")) for n in range(count))]

    def notes(count: int) -> tuple[Path, list[str]]:
        return bench.project, ["files", str(_with_notes(user, _run_of(bench, "", f"notes-{count}"), count))]

    def environment(megabytes: int) -> tuple[Path, list[str]]:
        """Three quarters of it is one file of random bytes, so at 12 GB one member passes tar's 8 GiB."""
        packages = next(venv.glob("lib/python*/site-packages"))
        for name, size in (("large", megabytes * 3 // 4), ("medium", megabytes // 4)):
            with user.write(packages / name / "data.bin", b"").open("wb") as file:
                file.writelines(os.urandom(1_000_000) for _ in range(size))
        return bench.project, ["build", "--", "model.py"]

    _tenfold(bench, "build, {:,} source files", 10_000, source_files)
    _tenfold(bench, "`ls`, {:,} runs", 1_000, runs)
    _tenfold(bench, "`compare`, {:,} runs of 1,000 values", 100, lambda count: compared(count, 1_000))
    _tenfold(bench, "`compare`, 10 runs of {:,} values", 50_000, lambda values: compared(10, values))
    _tenfold(bench, "`files`, {:,} notes of the watcher", 20_000, notes)
    _tenfold(bench, "build, a {:,} MB environment", 1_200, environment)
    bench.user.run("rm", "-rf", venv, bench.home)
    seconds, memory = _once(bench, bench.project, ["run", "bundle.tar", "--local"])
    row("run that bundle from an empty store", f"{seconds:.1f} s, {memory} MB")


def cuda_environment(bench: Bench) -> None:
    """torch as PyPI has it, with NVIDIA's libraries. It runs on the CPU here."""
    bench.empty_store()
    bench.user.activate(venv := tools.cached_venv("cuda-torch", ["torch==2.14.1", "numpy"]))
    seconds, memory = _once(bench, bench.project, ["build", "--", "torchrun", "all_reduce.py"])
    sizes = (
        f"the venv: {human_size(bench.size(venv))}; the bundle: {human_size(bench.size(bench.project / 'bundle.tar'))}"
    )
    row("first build of a CUDA environment", f"{seconds:.1f} s, {memory} MB", sizes)
    bench.edit()
    for work, command in (
        ("rebuild after an edit, `--thin`", "build --thin -- torchrun all_reduce.py"),
        ("its two-node all-reduce", "run bundle.tar --nodes 2 --gpus-per-node 0 --wait"),
    ):
        seconds, memory = _once(bench, bench.project, command.split())
        row(work, f"{seconds:.1f} s, {memory} MB")
    bench.user.activate(bench.venv)


def long_log(bench: Bench) -> None:
    """500 MB, with 5 million values."""
    program = "for n in range(5_000_000): print(f'step={n:07} loss={n % 9973 / 9973:.9f} {\"-\" * 69}')"
    project = bench.user.project({"main.py": program}, name="long-log")
    build = ("build", "--thin", "--env", "PYTHONUNBUFFERED=", "--", "main.py")
    bench.user.runpack(*build, cwd=project, env={"RUNPACK_SYSTEM": "minimal"})
    for command in (
        "run bundle.tar --local --run-dir ../log",
        "status ../log",
        "reproduce ../log",
        "export ../log -o a",
    ):
        seconds, memory = _once(bench, project, command.split())
        work = f"`{command.split()[0]}`, a 500 MB log with 5 million values"
        row(work, f"{seconds:.1f} s, {memory} MB")


def _run_of(bench: Bench, program: str, name: str) -> Path:
    """The folder of a local run of `program`."""
    project, folder = bench.user.project({"main.py": program}, name=name), bench.user.dir / f"{name}-run"
    bench.user.runpack("run", "--local", "--run-dir", folder, "--", "main.py", cwd=project)
    return folder


def _copy(user: Any, original: Path, number: int, *more: str) -> Path:
    """The folder of another run, with the original's record, its events and the files that `more` names."""
    folder = original.with_name(f"{original.name}-{number}")
    record = json.loads((original / "run.json").read_bytes()) | {"id": f"{number:08x}"}
    user.write(folder / "run.json", json.dumps(record))
    for name in (".runpack/events", *more):
        user.write(folder / name, (original / name).read_bytes())
    return folder


def _with_notes(user: Any, original: Path, count: int) -> Path:
    """A copy of a run whose nodes have each read 2,000 other files. It has no files.json, so their notes are merged."""
    folder = _copy(user, original, 0, ".runpack/settings.json")
    areas = json.loads((folder / ".runpack/settings.json").read_bytes())["watch"]["areas"]
    top = next(point for point, holder, source in areas if holder == "host" and os.path.isdir(source))
    for node in range(count // 2_000):
        paths = (f"{top}/data/node{node}/part{number // 100}/{number}.bin" for number in range(2_000))
        notes = [Note(path, path, Use.READ, Stamp(1, 1, 1)) for path in paths]
        user.write(folder / f".runpack/attempt-1/reports/main.node{node}.0.files", json.dumps(Report(notes, [])))
    return folder


def _tenfold(bench: Bench, work: str, size: int, prepare: Callable[[int], tuple[Path, list[str]]]) -> None:
    small, _ = _once(bench, *prepare(size))
    large, memory = _once(bench, *prepare(size * 10))
    row(work.format(size * 10), f"{large:.1f} s, {memory} MB", f"a tenth: {small:.1f} s", f"{large / small:.1f}x")


def _once(bench: Bench, folder: Path, arguments: list[str]) -> tuple[float, int]:
    peak = bench.user.dir / "peak"
    bench.user.run("sync")
    seconds = bench.time(bench.python, bench.project / "peak_memory.py", peak, *arguments, cwd=folder)
    return seconds, int(peak.read_text()) // 1000
