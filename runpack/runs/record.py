"""run.json: all that a bundle cannot know about one execution of it."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from runpack.base.model import AbsolutePath, FileName, Model, Sha256
from runpack.bundle.fingerprint import Changes, Fingerprint
from runpack.bundle.manifest import FORMAT
from runpack.bundle.path_kinds import kind_of
from runpack.bundle.paths import HostPath
from runpack.recipe.fields import Identifier, Label, LauncherName
from runpack.recipe.resources import Count, Line, Natural, Resources
from runpack.recipe.site import Site
from runpack.recipe.values import Text, Value

State = Literal["pending", "running", "completed", "failed", "cancelled", "timeout", "unknown"]
LIVE_STATES = ("pending", "running")
Printable = Annotated[str, Field(pattern=r"^[ -~]*$")]


class Flags(Model):
    """What `runpack run` was asked for, beyond the bundle."""

    name: Line | None = None
    tags: tuple[Text, ...] = ()
    note: Text | None = None
    resources: Resources = Resources()
    launcher: LauncherName | None = None
    params: dict[Identifier, Text] = {}  # as typed
    env: dict[Identifier, Text] = {}
    paths: dict[str, Text] = {}
    path_runs: dict[str, str] = {}  # by the names of those `paths` that are results of another run: its id
    arguments: tuple[Text, ...] = ()
    command: tuple[Text, ...] = ()  # as `exec` got it. The bundle's recipe is what runs
    isolated: bool = False
    step: Label | None = None
    point: NonNegativeInt | None = None  # of a sweep, to run alone
    from_run: str | None = None
    also_from: tuple[AbsolutePath, ...] = ()  # the other runs that a launch script's job depends on
    after: tuple[str, ...] = ()
    site: str | None = None
    runtime: str | None = None
    local: bool = False
    submit: bool = False  # queue a job even from inside an allocation


class Shape(Model):
    nodes: Count
    gpus_per_node: Natural
    procs_per_node: Count

    @property
    def world_size(self) -> int:
        return self.nodes * self.procs_per_node

    def __str__(self) -> str:
        return f"{self.nodes} x {self.procs_per_node}"


class Binding(Model):
    """A host path, and where this run's program sees it."""

    name: FileName | Literal["."]
    kind: str  # a key of path_kinds.KINDS
    source: AbsolutePath
    mount_points: Annotated[tuple[AbsolutePath, ...], Field(min_length=1)]
    read_only: bool = False
    private: bool = False  # as in the manifest
    path: AbsolutePath | None = None  # as the program names it; a prefix or a missing path lies below a mount point

    @classmethod
    def of(cls, path: HostPath, source: Path, read_only: bool = False) -> Binding:
        return cls(
            name=path.name,
            kind=path.kind,
            path=path.path,
            source=str(source),
            mount_points=path.mount_points,
            read_only=read_only or kind_of(path).is_read_only,
            private=path.private,
        )


class Input(Model):
    """What one of the run's paths held as the run was submitted."""

    path: AbsolutePath  # on the host
    fingerprint: Fingerprint | None = None  # None if it was too large, or not there yet
    left_out: tuple[str, ...] = ()
    since_build: Changes = Changes()
    since_submission: Changes = Changes()  # before the run ended, so it may have read either version
    since_original: Changes = Changes()  # of a reproduction's path that is too large to fingerprint
    forgotten: tuple[str, ...] = ()  # files that the original overwrote, so that a reproduction starts without them


class Written(Model):
    """What a run did to a folder that is not its own."""

    added: int = 0
    replaced: tuple[str, ...] = ()  # files that were there before: written again, or removed


class Hardware(Model):
    node: str
    cpu: str
    cpus: int
    kernel: str
    gpus: tuple[str, ...] = ()
    driver: str = ""


class NcclChoice(Model):
    """As agent/network/nccl.py has it."""

    network: Printable
    through: Printable
    is_tcp: bool
    unused: tuple[Printable, ...]


class Network(Model):
    """What a job took from its node, and from the shell and the modules behind it. No other run is given these."""

    variables: dict[Identifier, Text] = {}
    libraries: tuple[Text, ...] = ()
    nccl: tuple[NcclChoice, ...] = ()


class Failure(Model):
    """The process that failed first."""

    code: int
    signal: int | None = None
    step: str
    part: str | None = None  # which `srun` of a launch script
    rank: int | None = None  # None if it was a launcher or a wrapper
    node: str
    echo: bool = False  # it looks like the consequence of a failure that nothing recorded
    out_of_memory: bool = False
    output: str = ""
    cause: str | None = None  # set if it was the agent that stopped the program


MissKind = Literal["program", "software", "code", "temporary", "data"]


class Miss(Model):
    """Something that the program looked for, which the host had and the run lacked."""

    kind: MissKind
    path: str  # on the host; of a program, its name


class Attempt(Model):
    number: int
    job_id: str
    nodes: str
    started: int  # seconds since 1970
    ended: int | None = None
    outcome: str | None = None


class Submitter(Model):
    """Only this user, on this cluster, finds the run's job in the queue."""

    uid: int
    cluster: str | None


class Origin(Model):
    """What a list of runs tells of each one's bundle, so that it need not open them all."""

    project: str | None = None  # where the code was frozen
    submitted_from: str | None = None  # the project of that folder
    commit: str | None = None
    is_dirty: bool = False
    command: tuple[str, ...] = ()  # the words of all steps
    metrics: tuple[str, ...] = ()  # those that the recipe declares


class Record(Model):
    format: int = FORMAT
    id: Label
    name: str  # this, the tags and the note follow runs/labels.py
    tags: tuple[str, ...] = ()
    note: str = ""
    bundle: Sha256
    origin: Origin | None = None  # see projects.origin_of
    created: int
    created_fraction: float = 0  # of a second
    job_name: str | None = None  # by which the queue knows it
    runpack_version: str
    store: AbsolutePath
    folder: AbsolutePath | None = None  # by the name that the bindings use
    executor: Label  # the name of its scheduler
    submitter: Submitter | None = None
    runtime: str  # its name and version
    flags: Flags
    site: Site
    shape: Shape
    params: dict[str, Value] = {}  # as the program got them
    secrets: tuple[Identifier, ...] = ()  # names only
    masks_secrets: bool = False  # every attempt kept their values out of the logs
    withheld: tuple[str, ...] = ()  # in an archive: the flags and site variables whose values were taken out
    home: AbsolutePath | None = None  # the user's, if the run saw the host's data. None if it was isolated
    shell_variables: dict[Identifier, Text] = {}  # those of the submitting shell that reached it, such as HF_HOME
    bindings: tuple[Binding, ...] = ()
    globs: dict[str, tuple[str, ...]] = {}
    parent: str | None = None  # the run that `--from` named
    reproduces: str | None = None  # the run that this one repeats
    inputs: dict[str, Input] = {}  # by the names of the bindings
    inputs_checked: float = 0  # when
    code_changes: Changes = Changes()  # edits to work/ between attempts, so the bundle is not all that ran
    point: dict[str, Value] = {}  # its place in a sweep
    points: int = 0  # for a sweep, the number of runs below it

    # What became of it, as of the last time that runpack looked.
    state: State = "pending"
    exit_code: int | None = None
    cause: str | None = None  # a key of runs/causes.py, such as out_of_memory
    job_id: str | None = None
    job_cluster: str | None = None  # if the job was sent to one by name
    failure: Failure | None = None
    attempts: tuple[Attempt, ...] = ()
    missed: tuple[Miss, ...] = ()
    unfrozen: tuple[str, ...] = ()  # the first of the files of code that it loaded from outside the bundle
    unfrozen_count: int = 0
    hardware: tuple[Hardware, ...] = ()
    network: Network = Network()
    ports: tuple[int, ...] = ()  # those of its background steps, in any attempt
    hub_revisions: dict[str, tuple[str, ...]] = {}
    unwatched: tuple[str, ...] = ()  # programs whose reads and writes could not be seen
    metrics: dict[str, float | str] = {}  # the last value of each; nan and inf are text
    metrics_missing: tuple[str, ...] = ()  # declared, and never given
    outputs: dict[str, str] = {}  # the digest of each file that a reproduction compares
    output_values: dict[str, str] = {}  # a digest of what a file says, clocks aside; see runs/results/values.py
    compares_values: bool = False  # whether `output_values` was taken, with the files in home/ and the numbers in logs
    has_more_outputs: bool = False  # than these fields hold; outputs.json has them all
    outputs_ignored: int = 0  # the number of the others, such as logs
    edited_later: tuple[str, ...] = ()  # changed between the run's end and the look that took the results
    written: dict[str, Written] = {}  # by the names of the bindings
    results_error: str | None = None  # why the results could not be taken
    results_due: float | None = None  # the run's end, for as long as results too large for a quick look are not taken
    events_seen: int = 0  # how much of the event log the fields above reflect

    @property
    def moment(self) -> float:
        """What puts runs in order, also within one second."""
        fraction = self.created_fraction or min(max(self.inputs_checked - self.created, 0), 0.999999)
        return self.created + fraction

    @property
    def watched(self) -> list[Binding]:
        """The bindings that `inputs` tells of."""
        return [b for b in self.bindings if b.name in self.inputs and not kind_of(b).is_auxiliary]

    @property
    def walked(self) -> list[Binding]:
        """Those whose results are found by looking through them. The watcher's notes tell of all other places."""
        return [b for b in self.watched if not (self.home and kind_of(b).is_discovered)]

    @property
    def whole_id(self) -> str:
        """Of a sweep's point, the sweep's id. Of any other run, its own."""
        return self.id.partition(".")[0]

    @property
    def point_index(self) -> int | None:
        index = self.id.partition(".")[2]
        return int(index) if index.isdecimal() else None
