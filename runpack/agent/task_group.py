"""settings.json: all that the plan tells the agent. The plan writes it with these types, and the agent reads it."""

from __future__ import annotations

import json
import os
from typing import NamedTuple

from .watcher.spec import WatchSpec


class LauncherTraits(NamedTuple):
    """What the agent must know of a launcher, in place of its name."""

    distributed: bool  # the processes form a group, and get WORLD_SIZE
    tasks_are_ranks: bool  # no program stands between a task and its rank
    replaces_visible_gpus: bool  # the launcher overwrites CUDA_VISIBLE_DEVICES


class TaskId(NamedTuple):
    """Which of a group's tasks this is."""

    node_rank: int
    local_task: int

    @property
    def leads_node(self) -> bool:
        return self.local_task == 0

    @property
    def leads_group(self) -> bool:
        return self.leads_node and self.node_rank == 0


class Service(NamedTuple):
    """What is particular to a step that runs in the background."""

    port: int | None  # None for a free one
    port_seed: str  # chooses which ports are tried first
    is_remote: bool  # whether a task on another node is told its host
    awaits_port: bool
    ready_port: int | None  # None for its own port
    ready_http: str | None
    ready_log: str | None
    timeout: int


class TaskGroup(NamedTuple):
    """The tasks that run one step. Its texts may hold `@{name}` for a value that is known only in the job."""

    name: str
    nodes: int
    tasks_per_node: int
    procs_per_node: int
    gpus_per_node: int
    traits: LauncherTraits
    launcher: list[str]  # what each task runs; empty if that is the command
    command: list[str]
    variables: dict[str, str]  # never a declared secret: those reach a task through its environment
    first_node: int = 0  # among the job's
    service: Service | None = None

    def job_node(self, task: TaskId) -> int:
        """Which of the job's nodes the task is on."""
        return self.first_node + task.node_rank

    def task_number(self, task: TaskId) -> int:
        return task.node_rank * self.tasks_per_node + task.local_task


class JobSpec(NamedTuple):
    """A job's task groups, in the order in which they run, and what they share."""

    groups: list[TaskGroup]
    workdir: str
    image_env: dict[str, str]
    cuda: str | None  # the version that the image's torch was built for
    layer_markers: dict[str, str]  # the content of each of these files, if the right layer is mounted
    code_roots: dict[str, str]  # the name of the root at each mount point
    launcher_pattern: str  # a regular expression for the programs and modules of all launchers
    late_configs: bool  # whether the configs hold `@{name}`
    one_host: bool  # whether one machine stands for all nodes
    rehearsal_gpus: int  # how many of that machine's GPUs each node gets
    requeue_signal: str | None
    requeue_before: int
    secrets: list[str]  # names only
    poll_interval: float | None  # seconds between two looks for the host's signals
    watch: WatchSpec

    def group(self, name: str) -> TaskGroup:
        return next(group for group in self.groups if group.name == name)

    def to_json(self) -> str:
        """The file's text. Written by `os.fsencode`, each argument keeps its bytes whatever the container's locale."""
        groups = [
            dict(group._asdict(), traits=group.traits._asdict(), service=group.service and group.service._asdict())
            for group in self.groups
        ]
        data = dict(self._asdict(), groups=groups, watch=self.watch._asdict())
        # One value a line. With `indent`, json takes its slow encoder, which is a third of planning a sweep.
        return json.dumps(data, separators=(",\n", ": "), ensure_ascii=False) + "\n"

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> JobSpec:
        with open(path, "rb") as file:
            data = json.loads(os.fsdecode(file.read()))
        for group in data["groups"]:
            group["traits"] = LauncherTraits(**group["traits"])
            group["service"] = group["service"] and Service(**group["service"])
        data["groups"] = [TaskGroup(**group) for group in data["groups"]]
        data["watch"] = WatchSpec.from_json(data["watch"])
        return cls(**data)
