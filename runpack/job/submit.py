"""Puts a written run in the queue. A sweep is one job array, with as many tasks as the cluster takes."""

from __future__ import annotations

import bisect
import functools
import re
from collections.abc import Callable, Mapping, Sequence

from runpack.base.errors import RunpackError
from runpack.base.report import Reporter, counted
from runpack.job.prepare import Prepared
from runpack.recipe.launch_script import ARRAY_AXIS
from runpack.recipe.sbatch import Options
from runpack.runs import events, turns
from runpack.runs.folder import RunFolder
from runpack.runs.record import LIVE_STATES
from runpack.schedulers.queue import Objection, Queue, Unanswered


def submit(prepared: Prepared, indexes: Sequence[int], env: Mapping[str, str], reporter: Reporter) -> None:
    run, queue = prepared.run, prepared.request.scheduler.queue
    assert queue is not None
    header = prepared.request.header(run.folder)
    options = _beside_awaited(prepared, header, queue)
    folders = [prepared.plans[index][0].folder for index in indexes]

    def send(more: Options, arguments: Sequence[str] = ()) -> tuple[str, str]:
        """The job's id, and words for where it is."""
        asked = (header | options).get("clusters")
        _note_cluster(folders, asked if asked and "," not in asked and asked != "all" else None)  # for a lost answer
        events.append(run.folder, "submitting")
        job, cluster = queue.submit(run.folder.script, options | more, arguments, env)
        _note_cluster(folders, cluster)
        return job, f" on cluster {cluster}" if cluster else ""

    if not run.record.points:
        job, where = send({})
        events.append(run.folder, "submitted", job)
        reporter.note(f"Submitted as job {job}{where}.")
        return

    @functools.cache
    def objection(array: str) -> Objection | None:
        return queue.objection(run.folder.script, options | {"array": array}, env)

    written = written_tasks(prepared)
    numbers = [written[index] for index in indexes] if written else indexes
    whole, most = (
        array_option(numbers, prepared),
        min(len(indexes), prepared.request.site.max_array_size or len(indexes)),
    )
    width = _width(lambda tasks: objection(array_option(range(tasks), prepared)), most)
    if width == len(indexes) and objection(whole) == objection(array_option(range(width), prepared)):
        job, where = send({"array": whole})
        for folder, number in zip(folders, numbers, strict=True):
            events.append(folder, "submitted", f"{job}_{number}")
        reporter.note(f"Submitted {counted(len(indexes), 'point')} as job array {job}{where}.")
        return

    may_restart = "requeue" in header or ("no-requeue" not in header and queue.at(header.get("clusters")).requeues())
    arguments = [turns.arrange(run.folder, indexes), str(width), "yes" if may_restart else "no"]
    more: Options = {"array": array_option(range(width), prepared), "requeue": None}
    if "aftercorr" in (dependency := header.get("dependency") or ""):  # a task no longer stands for one point
        more["dependency"] = dependency.replace("aftercorr", "afterok")
        reporter.warn("the array is over the cluster's limits, so it waits for all tasks that aftercorr names.")
    job, where = send(more, arguments)
    for place, folder in enumerate(folders):
        events.append(folder, "submitted", f"{job}_{place}" if place < width else job)
    reporter.note(f"Submitted {counted(len(indexes), 'point')} as job array {job}{where}.")
    if width == len(indexes):
        return
    cluster = events.read(folders[0]).cluster
    if queue.at(cluster).can_requeue(job):
        reporter.note(f"To keep within the cluster's limits, they take turns in {counted(width, 'job')}.")
        return

    turns.exclude(run.folder, arguments[0], indexes[width:])
    limit, jobs = objection(array_option(range(most), prepared)), [job]
    try:
        # Whatever waits for a script's array knows only one id.
        if written or (limit and not limit.is_about_array):
            raise RunpackError(f"there is room for only {counted(width, 'job')}")
        for first in range(width, len(indexes), width):
            part = indexes[first : first + width]
            own: Options = {"array": array_option(range(len(part)), prepared)}
            own |= {"clusters": cluster} if cluster else {}
            if prepared.request.recipe.max_parallel:  # or each array would run that many at once
                own["dependency"] = ",".join(filter(None, [(header | more).get("dependency"), f"afterany:{jobs[-1]}"]))
            jobs.append(send(more | own, [turns.arrange(run.folder, part), str(len(part)), "no"])[0])
            for place, index in enumerate(part):
                events.append(run.folder.point(index), "submitted", f"{jobs[-1]}_{place}")
    except RunpackError as error:
        raise _taken_back(jobs, queue.at(cluster), error, run.record.id) from None
    reporter.note(f"The cluster requeues no jobs, so those after the first {width} are in {', '.join(jobs[1:])}.")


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


def _note_cluster(folders: Sequence[RunFolder], cluster: str | None) -> None:
    for folder in folders if cluster and re.fullmatch(r"\S+", cluster) else ():
        events.append(folder, "cluster", str(cluster))


def _beside_awaited(prepared: Prepared, header: Options, queue: Queue) -> Options:
    """The options that put a job on the cluster of those that it waits for. Elsewhere, their ids are other jobs'."""
    asked = header.get("clusters")
    for other in (run.record for run in prepared.waits_for if run.record.state in LIVE_STATES):
        if not (asked or other.job_cluster):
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
