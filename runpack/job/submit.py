"""Puts a written run in the queue. A sweep is a job array, with as many tasks as the cluster takes."""

from __future__ import annotations

import bisect
import re
from collections.abc import Callable, Mapping, Sequence

from runpack.base.errors import RunpackError
from runpack.base.report import Reporter, counted
from runpack.job.prepare import Prepared
from runpack.recipe.launch_script import ARRAY_AXIS
from runpack.recipe.sbatch import Options
from runpack.runs import events, turns
from runpack.runs.record import LIVE_STATES
from runpack.schedulers.queue import Objection, Queue, Submission, Unanswered


def submit(prepared: Prepared, indexes: Sequence[int], env: Mapping[str, str], reporter: Reporter) -> None:
    """Queue a plain run, or those points of a sweep."""
    sender = _Sender(prepared, indexes, env)
    if prepared.run.record.points:
        _SweepSubmission(prepared, indexes, sender, reporter).submit()
        return
    job = sender.send({})
    events.append(prepared.run.folder, "submitted", job.job_id)
    reporter.note(f"Submitted as job {_described(job)}.")


class _Sender:
    """Hands a run's script to the queue, and notes in the events that it does."""

    def __init__(self, prepared: Prepared, indexes: Sequence[int], env: Mapping[str, str]) -> None:
        queue = prepared.request.scheduler.queue
        assert queue is not None
        self.queue = queue
        self.header = prepared.request.header(prepared.run.folder)
        self.folders = [prepared.plans[index][0].folder for index in indexes]
        self._whole, self._env = prepared.run.folder, env
        self._options = _beside_awaited(prepared, self.header, queue)
        self._objections: dict[str, Objection | None] = {}

    def send(self, more: Options, arguments: Sequence[str] = ()) -> Submission:
        asked = (self.header | self._options).get("clusters")
        self._note_cluster(asked if asked and "," not in asked and asked != "all" else None)  # for a lost answer
        events.append(self._whole, "submitting")
        job = self.queue.submit(self._whole.script, self._options | more, arguments, self._env)
        self._note_cluster(job.cluster)
        return job

    def objection(self, array: str) -> Objection | None:
        """What the queue has against that array. It is asked once for each."""
        if array not in self._objections:
            options = self._options | {"array": array}
            self._objections[array] = self.queue.objection(self._whole.script, options, self._env)
        return self._objections[array]

    def _note_cluster(self, cluster: str | None) -> None:
        if cluster and re.fullmatch(r"\S+", cluster):
            for folder in self.folders:
                events.append(folder, "cluster", cluster)


class _SweepSubmission:
    """Queues a sweep's points in the first way that the cluster takes: a task each, by turns, or in several arrays."""

    def __init__(self, prepared: Prepared, indexes: Sequence[int], sender: _Sender, reporter: Reporter) -> None:
        self._prepared, self._indexes, self._sender, self._reporter = prepared, indexes, sender, reporter
        self._folder = prepared.run.folder
        self._written = written_tasks(prepared)
        self._most = min(len(indexes), prepared.request.site.max_array_size or len(indexes))

    def submit(self) -> None:
        numbers = [self._written[index] for index in self._indexes] if self._written else self._indexes
        whole, width = array_option(numbers, self._prepared), _width(self._objection, self._most)
        if width < len(numbers) or self._sender.objection(whole) != self._objection(width):
            self._by_turns(width)
            return
        job = self._sender.send({"array": whole})
        self._note_submitted(job, [f"{job.job_id}_{number}" for number in numbers])

    def _by_turns(self, width: int) -> None:
        """In `width` tasks, each of which goes on to the next point that is free."""
        queue, header, indexes = self._sender.queue, self._sender.header, self._indexes
        may_restart = "requeue" in header or (
            "no-requeue" not in header and queue.at(header.get("clusters")).requeues()
        )
        name = turns.arrange(self._folder, indexes)
        options: Options = {"array": self._array(width), "requeue": None}
        if "aftercorr" in (dependency := header.get("dependency") or ""):  # a task no longer stands for one point
            options["dependency"] = dependency.replace("aftercorr", "afterok")
            self._reporter.warn(
                "the array is over the cluster's limits, so it waits for all tasks that aftercorr names."
            )
        job = self._sender.send(options, [name, str(width), "yes" if may_restart else "no"])
        tasks = [f"{job.job_id}_{place}" for place in range(width)]
        self._note_submitted(job, tasks + [job.job_id] * (len(indexes) - width))
        if width == len(indexes):
            return
        cluster = events.read(self._sender.folders[0]).cluster
        if queue.at(cluster).can_requeue(job.job_id):
            self._reporter.note(f"To keep within the cluster's limits, they take turns in {counted(width, 'job')}.")
        else:
            turns.exclude(self._folder, name, indexes[width:])
            self._in_more_arrays(job.job_id, width, options, cluster)

    def _in_more_arrays(self, first_job: str, width: int, options: Options, cluster: str | None) -> None:
        """The points after the first `width`, which that job cannot go on to. Without room for all, none stays."""
        limit, jobs = self._objection(self._most), [first_job]
        dependency = (self._sender.header | options).get("dependency")
        try:
            # Whatever waits for a script's array knows only one id.
            if self._written or (limit and not limit.is_about_array):
                raise RunpackError(f"there is room for only {counted(width, 'job')}")
            for first in range(width, len(self._indexes), width):
                part = self._indexes[first : first + width]
                own: Options = {"array": self._array(len(part))}
                own |= {"clusters": cluster} if cluster else {}
                if self._prepared.request.recipe.max_parallel:  # or each array would run that many at once
                    own["dependency"] = ",".join(filter(None, [dependency, f"afterany:{jobs[-1]}"]))
                arguments = [turns.arrange(self._folder, part), str(len(part)), "no"]
                jobs.append(self._sender.send(options | own, arguments).job_id)
                for place, index in enumerate(part):
                    events.append(self._folder.point(index), "submitted", f"{jobs[-1]}_{place}")
        except RunpackError as error:
            raise _taken_back(jobs, self._sender.queue.at(cluster), error, self._prepared.run.record.id) from None
        self._reporter.note(
            f"The cluster requeues no jobs, so those after the first {width} are in {', '.join(jobs[1:])}."
        )

    def _array(self, tasks: int) -> str:
        return array_option(range(tasks), self._prepared)

    def _objection(self, tasks: int) -> Objection | None:
        return self._sender.objection(self._array(tasks))

    def _note_submitted(self, job: Submission, ids: Sequence[str]) -> None:
        """`ids` has the job of each point."""
        for folder, job_id in zip(self._sender.folders, ids, strict=True):
            events.append(folder, "submitted", job_id)
        self._reporter.note(f"Submitted {counted(len(ids), 'point')} as job array {_described(job)}.")


def _described(job: Submission) -> str:
    return f"{job.job_id} on cluster {job.cluster}" if job.cluster else job.job_id


def _taken_back(jobs: Sequence[str], queue: Queue, error: RunpackError, run_id: str) -> RunpackError:
    """Cancel the arrays of a sweep whose other points found no room, and say why."""
    problem = f"the cluster turns off --requeue, by which the points of a large sweep take turns, and {error.message}"
    try:
        queue.cancel(jobs)
    except RunpackError:
        return Unanswered(f"{problem}; a part is queued", f"runpack cancel {run_id}")
    if isinstance(error, Unanswered):
        return Unanswered(problem, f"runpack cancel {run_id}")
    return RunpackError(
        f"{problem}; what was queued is cancelled",
        "Submit fewer points at a time, with --set or --array, or use a partition whose jobs may be requeued.",
    )


def written_tasks(prepared: Prepared) -> list[int]:
    """Each point's number in the job array, if the run is a launch script's own array."""
    script = prepared.request.recipe.script
    return (
        [int(run.record.point[ARRAY_AXIS]) for run, _ in prepared.plans] if script and "array" in script.options else []
    )


def array_option(tasks: Sequence[int], prepared: Prepared) -> str:
    """Such as `0-3,7%2`."""
    ranges: list[list[int]] = []
    for task in tasks:
        if ranges and ranges[-1][1] == task - 1:
            ranges[-1][1] = task
        else:
            ranges.append([task, task])
    limit = prepared.request.recipe.max_parallel
    return ",".join(f"{a}-{b}" if a != b else str(a) for a, b in ranges) + (f"%{limit}" if limit else "")


def _width(objection: Callable[[int], Objection | None], most: int) -> int:
    """How many tasks to queue. Only the queue knows all of its limits, and how much of each is in use.

    What it also has against one task is no matter of size, and is for the real submission to report.
    """
    if not objection(most) or objection(most) == objection(1):
        return most
    room = bisect.bisect_left(range(1, most + 1), True, key=lambda tasks: objection(tasks) != objection(1))
    limit = objection(room + 1)
    # The tasks keep their places until the sweep ends, and other jobs need some too, such as one that waits for it.
    return room if limit and limit.is_about_array else room - (room + 7) // 10


def _beside_awaited(prepared: Prepared, header: Options, queue: Queue) -> Options:
    """The options that put a job on the cluster of those that it waits for. Elsewhere, their ids are other jobs'."""
    asked = header.get("clusters")
    for other in (run.record for run in prepared.waits_for if run.record.state in LIVE_STATES):
        if not (asked or other.job_cluster) or queue.is_shared(other.job_id or ""):
            continue
        here = queue.cluster_name()
        theirs = other.job_cluster or here
        if asked != "all" and theirs not in (asked or here or "").split(","):
            raise RunpackError(
                f"--after {other.id}: that run is on the cluster {theirs}, and this one would be on {asked or here}",
                f"Add --sbatch=--clusters={theirs}, or wait until it has ended.",
            )
        asked = asked and theirs
    return {"clusters": asked} if asked != header.get("clusters") else {}
