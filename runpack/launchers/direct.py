"""The launchers with no program of their own: each task runs the command."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from runpack.agent import layout
from runpack.launchers import jax
from runpack.launchers.launcher import LaunchContext, Launcher, LaunchSpec

if TYPE_CHECKING:
    from runpack.recipe.frozen import Step


class Srun(Launcher):
    """One task for each rank."""

    tasks_are_ranks = True

    def launch(self, context: LaunchContext) -> LaunchSpec:
        return LaunchSpec(variables=jax.variables(context, self.tasks_per_node(context.shape)))


class Single(Srun):
    """One process, with none of the variables of a process group."""

    distributed = False


class Node(Launcher):
    """One task for each node, whose command starts the ranks."""

    def shared_by_ranks(self, step: Step) -> Iterable[str]:
        return (*super().shared_by_ranks(step), *step.command)

    def launch(self, context: LaunchContext) -> LaunchSpec:
        # A torchrun in the wrapper starts its ranks by this program.
        return LaunchSpec(variables={"PYTHON_EXEC": layout.RANK_PROGRAM, **jax.variables(context, 1)})
