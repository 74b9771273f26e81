"""Arguments and options that several commands share."""

from __future__ import annotations

from typing import Annotated, Any

from typer import Argument, Context, Option

from runpack.base.errors import RunpackError

Bundle = Annotated[str, Argument(metavar="BUNDLE", help="A bundle file, or an id in the store.")]
Run = Annotated[str, Argument(metavar="RUN", help="A run's id, the start of one, or its folder.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Site = Annotated[str | None, Option("--site", metavar="NAME", help="A site file, or the name of one.")]
Wait = Annotated[bool, Option("--wait", help="Follow the log, and exit with the job's status.")]

Nodes = Annotated[int | None, Option("--nodes", "-N", metavar="N", help="Number of nodes.")]
Gpus = Annotated[int | None, Option("--gpus-per-node", metavar="G", help="GPUs on each node; 0 for CPUs.")]
Procs = Annotated[int | None, Option("--procs-per-node", metavar="P", help="Default: one a GPU, else 1.")]
Time = Annotated[str | None, Option("--time", "-t", metavar="T", help="Time limit, like 20:00:00 or 90m.")]
Launcher = Annotated[
    str | None,
    Option("--launcher", metavar="L", help="single, srun, torchrun, accelerate, deepspeed or node."),
]
Set = Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a parameter.")]
Env = Annotated[list[str] | None, Option("--env", metavar="NAME=VALUE", help="Set a variable for the program.")]
Paths = Annotated[
    list[str] | None, Option("--path", metavar="NAME=DIR|RUN", help="Move a path, or feed it a run's output.")
]
Step = Annotated[str | None, Option("--step", metavar="NAME", help="Run this step alone.")]
From = Annotated[str | None, Option("--from", metavar="RUN", help="Start with its outputs.")]
After = Annotated[list[str] | None, Option("--after", metavar="RUN", help="Wait for it to succeed.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print the job script, and start nothing.")]
Sbatch = Annotated[list[str] | None, Option("--sbatch", metavar="OPTION", help="Like --sbatch=--account=abc.")]
Local = Annotated[bool, Option("--local", help="Run on this machine, even where there is Slurm.")]
Submit = Annotated[bool, Option("--submit", help="Queue a job, even from inside an allocation.")]
Runtime = Annotated[str | None, Option("--runtime", metavar="R", help="singularity or docker.")]
RunDir = Annotated[str | None, Option("--run-dir", metavar="DIR", help="The run's folder.")]


def run_flags(context: Context) -> dict[str, Any]:
    """The options that `run` and `reproduce` share, as the keywords of their workflows."""
    given = context.params
    shape = ("nodes", "gpus_per_node", "procs_per_node", "time", "launcher")
    flags = {name: given[name] for name in (*shape, "step", "from_run", "site", "runtime", "local", "submit")}
    flags |= {name: given[name] or () for name in ("sbatch", "after")}
    named = {"params": "--set", "env": "--env", "paths": "--path"}
    return flags | {name: pairs(option, given[name]) for name, option in named.items()} | {"arguments": context.obj}


def pairs(option: str, given: list[str] | None) -> dict[str, str]:
    for item in given or []:
        if "=" not in item[1:]:
            raise RunpackError(f"{option} {item}: expected NAME=VALUE", f"Write it like {option} {item or 'NAME'}=...")
    return dict(item.split("=", 1) for item in given or [])
