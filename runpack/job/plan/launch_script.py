"""The part of a plan that runs a launch script."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from runpack.agent import layout
from runpack.agent.batch import patterns, srun_options
from runpack.agent.batch import spec as places
from runpack.agent.batch.spec import Guest, ModuleCall, ScriptSpec
from runpack.base.files import is_within
from runpack.base.shell import ScriptPath, ShellCode, array, line, quote
from runpack.bundle.image import Image
from runpack.bundle.manifest import Manifest
from runpack.paths.classify import PRIVATE_FOLDERS, is_system
from runpack.paths.mounts import Mount
from runpack.recipe import counts
from runpack.recipe.launch_script import ARRAY_AXIS, LaunchScript
from runpack.recipe.site import Site
from runpack.runs.folder import RunFolder
from runpack.runs.record import Shape
from runpack.runtimes.runtime import ContainerSpec, Invocation, Runtime

DESK = Mount(ScriptPath("tmp", "desks/own"), places.DESK, read_only=True)  # each container puts its own in that place
_BY_ITS_PATH = re.compile(
    r"""(?<![^\s"'=(`;|&])/[\w./+-]*bin/(s(?:run|control|queue|info|cancel)|singularity|apptainer)(?![\w./-])"""
)
_ALWAYS_SHOWN = (layout.ROOT, *PRIVATE_FOLDERS)
_FIELDS = {
    "A": "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}",
    "J": "${runpack_number:-$SLURM_JOB_ID}",
    "j": "${runpack_number:-$SLURM_JOB_ID}",
    "N": "$SLURMD_NODENAME",
    "s": "batch",
    "u": "$SLURM_JOB_USER",
    "x": "$SLURM_JOB_NAME",
}


@dataclass(frozen=True)
class ScriptPlan:
    """What one point's job script and agent need to know, beyond what every run has."""

    script: LaunchScript
    manifest: Manifest
    workdir: str
    site: Site
    runtime: Runtime
    mounts: Sequence[Mount]
    shape: Shape
    array_tasks: Sequence[int]  # all of the array's, or none
    params: Mapping[str, object]
    gpu_flag: str
    has_slurm: bool
    is_own: bool
    is_trusted: bool  # it may do to the host what a plain job may
    repeats: bool

    def files(self, folder: RunFolder) -> dict[Path, str]:
        text = _BY_ITS_PATH.sub(rf"{places.STAND_INS}/\1", self.script.text)
        texts = {places.SCRIPT: text, places.SETTINGS: self._spec().to_json()}
        return {folder.config / posixpath.basename(path): text for path, text in texts.items()}

    def early_lines(self, shared: str) -> Iterator[str]:
        """These come before any placeholder could stand for a folder that is gone."""
        yield line(["note_job_variables", shared])
        if not self.has_slurm:
            return
        yield "nodes=$SLURM_JOB_NUM_NODES"
        options = self.script.options
        if self.is_own and not self.repeats and (output := options.get("output")):
            for variable, pattern in (("RUNPACK_STDOUT", output), ("RUNPACK_STDERR", options.get("error") or output)):
                opening = line(["open_copy", variable, self._file(pattern), options.get("open-mode") or "truncate"])
                yield opening if pattern.startswith("/") else f"[[ ! -d {quote(self.workdir)} ]] || {opening}"

    def lines(self, invocation: Invocation) -> Iterator[str]:
        stand_ins = ["srun", "scontrol", "modulecmd", "singularity", "apptainer"]
        stand_ins += ["conda", "mamba", "micromamba"] if self.script.conda_base else []
        yield f"is_own={'yes' * self.is_own} is_trusted={'yes' * self.is_trusted}"
        yield f"python={quote(self.manifest.image.python)} gpu_flag={quote(self.gpu_flag)}"
        yield f"srun_options={quote('|'.join(sorted(srun_options.FOR_THE_HOST)))}"
        yield f"srun_variables={quote(srun_options.VARIABLES)}"
        yield array("site_srun", self.site.srun)
        yield array("stand_ins", stand_ins)
        yield array("runtime", invocation.program)
        bound = self.mounts if self.manifest.containers else ()
        yield array("mount_sources", (mount.source.word for mount in bound))
        yield array("mount_modes", ("layer" if m.is_layer else "ro" if m.read_only else "rw" for m in bound))
        for number, image in enumerate(self.manifest.containers.values()):
            shown = [mount for mount in self.mounts if not self._hides(mount, image)]
            guest = self.runtime.invoke(ContainerSpec(image, shown, None, self.repeats))
            yield from (*guest.setup, array(f"guest_{number}", guest.arguments))
        yield "run_script"

    def _spec(self) -> ScriptSpec:
        script = self.script
        guests = [
            Guest(
                [name, *script.container_names.get(name, ())],
                image.env,
                [mount.target for mount in self.mounts if self._hides(mount, image)],
            )
            for name, image in self.manifest.containers.items()
        ]
        return ScriptSpec(
            path=script.path or "(null)",
            input=script.options.get("input"),
            variables=self._variables(),
            environment=script.environment,
            environment_names=list(script.environment_names),
            conda_base=script.conda_base,
            modules=list(script.modules),
            module_calls=[ModuleCall(list(call.words), call.changes) for call in script.module_calls],
            guests=guests,
            mounts=[mount.target for mount in self.mounts],
            has_slurm=self.has_slurm,
            shape=self.shape.model_dump() | {"cpus_per_task": counts.number(script.options.get("cpus-per-task")) or 0},
        )

    def _variables(self) -> dict[str, str]:
        """A task of an array has these even when it is resumed or repeated alone."""
        variables = {"SLURM_SUBMIT_DIR": self.script.submit_folder}
        if exports := self.script.options.get("export"):
            variables["SLURM_EXPORT_ENV"] = exports
        if mode := self.script.options.get("open-mode"):
            variables["SLURM_OPEN_MODE"] = mode[0]
        if tasks := sorted(self.array_tasks):
            step = re.search(r":(\d+)", self.script.options["array"] or "")  # Slurm takes the first that is written
            facts = {"ID": self.params[ARRAY_AXIS], "COUNT": len(tasks), "MIN": tasks[0], "MAX": tasks[-1]}
            facts["STEP"] = int(step[1]) if step else 1
            variables |= {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in facts.items()}
        return variables

    def _file(self, pattern: str) -> ShellCode:
        def field(letter: str, width: int) -> str:
            task = str(self.params[ARRAY_AXIS]) if self.array_tasks else patterns.NO_ARRAY_TASK
            value = task if letter == "a" else _FIELDS.get(letter, "0")
            return f'"$(printf %0{width}d "{value}")"' if width and letter != "s" else f'"{value}"'

        folder = "" if pattern.startswith("/") else quote(f"{self.workdir}/")
        return ShellCode(folder + patterns.expand(pattern, field, lambda text: text and quote(text)))

    def _hides(self, mount: Mount, image: Image) -> bool:
        """Whether it would hide files of the script's own image. The frozen code does so on purpose."""
        is_of_image = any(is_within(mount.target, top) for top in (*image.own_folders, "/usr"))
        is_software = (is_of_image or is_system(mount.target)) and mount.source.variable != "run"
        return mount == DESK or (is_software and not any(is_within(mount.target, top) for top in _ALWAYS_SHOWN))
