"""MPI. srun starts each rank in place of mpirun, which could not reach the containers of other nodes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from runpack.agent.layout import RANK_PROGRAM
from runpack.agent.mpi import LAUNCHED
from runpack.base.errors import RunpackError
from runpack.launchers import jax, mpirun_line, pmi
from runpack.launchers.dialect import LaunchLine
from runpack.launchers.launcher import LaunchContext, Launcher, LaunchSpec

if TYPE_CHECKING:
    from runpack.recipe.frozen import Step
    from runpack.recipe.resources import Resources

# Scripts forward these by habit. Every job has its own.
_ALWAYS_SET = "PATH LD_LIBRARY_PATH PYTHONPATH HOME USER TMPDIR MASTER_ADDR MASTER_PORT WORLD_SIZE CUDA_VISIBLE_DEVICES"


class Mpi(Launcher):
    entry_points = ("mpirun", "mpiexec", "mpiexec.hydra", "mpirun.openmpi", "mpirun.mpich", "orterun")
    process_pattern = r"mpirun(\.\w+)?|mpiexec(\.\w+)?|orterun|prterun|prte|hydra_pmi_proxy"
    tasks_are_ranks = True
    uses_pmi = True

    def parse(self, name: str, entry_point: str, words: Sequence[str]) -> LaunchLine:
        return mpirun_line.parse(name, entry_point, words)

    def topology(self, line: LaunchLine, workdir: Path, resources: Resources) -> dict[str, str]:
        """A total and a number for each node give the number of nodes."""
        counts = dict(line.topology)
        total, each = counts.get("world_size", ""), counts.get("procs_per_node", str(resources.procs_per_node))
        if total.isdecimal() and each.isdecimal() and int(total) > int(each) > 0 and "nodes" not in counts:
            if int(total) % int(each):
                raise ValueError(f"{total} processes do not fill nodes of {each} each")
            counts["nodes"] = str(int(total) // int(each))
        return counts

    def forwarded_variables(self, step: Step) -> Iterable[str]:
        return mpirun_line.kept(step.launcher_options, mpirun_line.FORWARD)

    def on_one_machine(self) -> Launcher:
        return _OwnMpiexec()

    def check(self, context: LaunchContext) -> list[str]:
        warnings, options = super().check(context), context.step.launcher_options
        if dropped := mpirun_line.kept(options, mpirun_line.DROPPED):
            warnings.append(
                f"mpirun's {', '.join(dropped)} has no effect: each node takes consecutive ranks. "
                "To bind them, put --cpu-bind under `srun` in the site."
            )
        known = {*_ALWAYS_SET.split(), *context.variables(context.image.env), *context.cluster.passed_variables}
        if unset := [name for name in self.forwarded_variables(context.step) if name not in known]:
            warnings.append(f"mpirun was to pass on {', '.join(unset)}, which the run lacks. Use --env NAME=VALUE.")
        return warnings

    def launch(self, context: LaunchContext) -> LaunchSpec:
        variables = {LAUNCHED: "1", **jax.variables(context, context.shape.procs_per_node)}
        return LaunchSpec(variables=variables, srun_options=pmi.srun_options(context))


class _OwnMpiexec(Mpi):
    """With no Slurm, the image's own mpiexec starts the ranks, all in one container."""

    tasks_are_ranks = False

    def launch(self, context: LaunchContext) -> LaunchSpec:
        shape = context.shape
        if shape.nodes > 1:
            raise RunpackError(
                f"without Slurm, MPI cannot join the containers that stand for {shape.nodes} nodes",
                f"For as many ranks on this machine, add: --nodes 1 --procs-per-node {shape.world_size}",
            )
        program = next((name for name in ("mpiexec", "mpirun") if name in context.image.programs), None)
        if not program:
            raise RunpackError(
                "without Slurm, the image's own mpiexec starts the ranks, and it has none",
                "Install an MPI that has one, such as `pip install mpich`, and build again.",
            )
        options = pmi.library_of(context.image).mpiexec_options
        # Open MPI looks for ssh even where it has no use for it.
        variables = {LAUNCHED: "1", "OMPI_MCA_plm_rsh_agent": "/bin/false", "PRTE_MCA_plm_ssh_agent": "/bin/false"}
        return LaunchSpec((program, *options, "-n", str(shape.world_size), RANK_PROGRAM), variables)
