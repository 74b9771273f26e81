"""Whether time grows in proportion, and memory does not, at ten times the size."""

import json
import os
from collections.abc import Callable
from pathlib import Path

from benchmarks.bench import Bench, row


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

    def environment(megabytes: int) -> tuple[Path, list[str]]:
        """Three quarters of it is one file of random bytes, so at 12 GB one member passes tar's 8 GiB."""
        packages = next(venv.glob("lib/python*/site-packages"))
        for name, size in (("large", megabytes * 3 // 4), ("medium", megabytes // 4)):
            with user.write(packages / name / "data.bin", b"").open("wb") as file:
                file.writelines(os.urandom(1_000_000) for _ in range(size))
        return bench.project, ["build", "--", "model.py"]

    _tenfold(bench, "build, {:,} source files", 10_000, source_files)
    _tenfold(bench, "`ls`, {:,} runs", 1_000, runs)
    _tenfold(bench, "build, a {:,} MB environment", 1_200, environment)
    bench.user.run("rm", "-rf", venv, bench.home)
    seconds, memory = _once(bench, bench.project, ["run", "bundle.tar", "--local"])
    row("run that bundle from an empty store", f"{seconds:.1f} s, {memory} MB")


def long_log(bench: Bench) -> None:
    """500 MB, with 5 million values."""
    program = "for n in range(5_000_000): print(f'step={n:07} loss={n % 9973 / 9973:.9f} {\"-\" * 69}')"
    project = bench.user.project({"main.py": program}, name="long-log")
    bench.user.runpack("build", "--thin", "--env", "PYTHONUNBUFFERED=", "--", "main.py", cwd=project)
    for command in (
        "run bundle.tar --local --run-dir ../log",
        "status ../log",
        "reproduce ../log",
        "export ../log -o a",
    ):
        seconds, memory = _once(bench, project, command.split())
        work = f"`{command.split()[0]}`, a 500 MB log with 5 million values"
        row(work, f"{seconds:.1f} s, {memory} MB")


def _tenfold(bench: Bench, work: str, size: int, prepare: Callable[[int], tuple[Path, list[str]]]) -> None:
    small, _ = _once(bench, *prepare(size))
    large, memory = _once(bench, *prepare(size * 10))
    row(work.format(size * 10), f"{large:.1f} s, {memory} MB", f"a tenth: {small:.1f} s", f"{large / small:.1f}x")


def _once(bench: Bench, folder: Path, arguments: list[str]) -> tuple[float, int]:
    peak = bench.user.dir / "peak"
    bench.user.run("sync")
    seconds = bench.time(bench.python, bench.project / "peak_memory.py", peak, *arguments, cwd=folder)
    return seconds, int(peak.read_text()) // 1000
