"""What the watcher costs a program. `python -m benchmarks.watching` runs all but the training, with no root."""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import hatch_build
from benchmarks.bench import FILES, Bench, row, within
from tests.support.watched import Watched

_SAMPLES, _LOADS, _WRITES, _STARTS = 100_000, 200_000, 100_000, 300
_LOADERS = {"json": "load JSON files of 512 tokens", "bytes": "only read them, from the page cache"}


def measure(bench: Bench | None = None) -> None:
    hatch_build.build_libraries()
    with tempfile.TemporaryDirectory() as scratch:
        watched = Watched(Path(scratch))
        sample = json.dumps({"tokens": list(range(10_000, 10_512))})
        for number in range(_SAMPLES):
            watched.write(f"data/{number % 100}/{number}.json", sample)
        for kind, work in _LOADERS.items():
            began = time.process_time()
            printed = watched.run(sys.executable, FILES / "loader.py", kind, str(_SAMPLES), str(_LOADS))
            whole, added = map(float, printed.split())
            row(f"watched: {work}", f"{added:+.2f} µs a file", f"a load: {whole:.1f} µs", f"{added / whole:+.1%}")
        row("the agent meanwhile", f"{time.process_time() - began:.2f} s of CPU", f"{len(watched.notes)} notes")
        writes = (
            f"import os, tempfile; os.chdir(tempfile.mkdtemp(dir='.'))\nfor n in range({_WRITES}): open(str(n), 'w')"
        )
        _compare(watched, f"create {_WRITES:,} files", sys.executable, "-c", writes)
        _compare(watched, f"start {_STARTS} programs", "bash", "-c", f"for n in {{1..{_STARTS}}}; do /bin/true; done")
        if bench:
            loop = (bench.venv / "bin/python", FILES / "training_loop.py")
            ours, plain = bench.medians(
                lambda: float(watched.run(*loop)), lambda: float(watched.call(loop, {}).stdout), times=2
            )
            within("watched: a training loop", ours, "unwatched", plain)


def _compare(watched: Watched, work: str, *argv: str) -> None:
    def seconds(run) -> float:
        began = time.perf_counter()
        run()
        return time.perf_counter() - began

    rounds = [(seconds(lambda: watched.run(*argv)), seconds(lambda: watched.call(argv, {}))) for _ in range(3)]
    ours, plain = map(statistics.median, zip(*rounds, strict=True))
    row(f"watched: {work}", f"{ours:.2f} s", f"unwatched: {plain:.2f} s", f"{ours - plain:+.2f} s")


if __name__ == "__main__":
    measure()
