"""python -m benchmarks [--repeats N] [--quick] [SECTION...]"""

import argparse
import os
import sys

from benchmarks import building, running, scale, starting, watching
from benchmarks.bench import opened

SECTIONS = {
    "build": building.measure,
    "import": starting.imports,
    "slow-fs": starting.imports_from_a_slow_file_system,
    "steps": starting.steps,
    "run": running.measure,
    "watch": watching.measure,
    "cuda": scale.cuda_environment,
    "logs": scale.long_log,
    "scale": scale.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; default: all")
    parser.add_argument("--repeats", type=int, default=3, help="runs behind each median")
    parser.add_argument("--quick", action="store_true", help="leave out `apptainer build` and venv-pack")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - SECTIONS.keys():
        parser.error(f"no such section: {', '.join(unknown)}")
    if os.geteuid():
        sys.exit("error: the benchmarks use the test cluster, which needs root")
    os.umask(0o022)
    print("| Work | Figure | Beside | Ratio |\n|---|---|---|---|")
    with opened(arguments.repeats, slow_baselines=not arguments.quick) as bench:
        for name, measure in SECTIONS.items():  # in this order, since the later ones spoil the venv
            if name in arguments.sections or not arguments.sections:
                measure(bench)


main()
