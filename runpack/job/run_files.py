"""Writes a prepared run's folder: its code, scripts and records."""

from __future__ import annotations

import os
from collections.abc import Sequence

from runpack.job import agent_copy, dated_code, watching, work_git
from runpack.job import submit as submitting
from runpack.job.plan.plan import Plan
from runpack.job.plan.script import array_script, job_script
from runpack.job.prepare import Prepared
from runpack.paths import lending


def script_of(prepared: Prepared) -> str:
    """What is submitted. For a sweep, the array's script."""
    run, request = prepared.run, prepared.request
    if not run.record.points:
        return job_script(prepared.plans[0][1])
    tasks = submitting.written_tasks(prepared)
    size = min(run.record.points, request.site.max_array_size or run.record.points)
    array = submitting.array_option(tasks or range(size), prepared)
    return array_script(request, run.record.id, run.folder, run.record.points, array, tasks)


def write(prepared: Prepared, only: Sequence[int] | None = None) -> None:
    agent_copy.install(prepared.home.store)
    indexes = range(len(prepared.plans)) if only is None else only
    if not all(prepared.plans[index][0].folder.work.exists() for index in indexes):
        dated_code.write(prepared.bundle, prepared.run.folder.code)
        work_git.write(prepared.bundle, prepared.run.folder.code)
        if prepared.layout.lent:
            lending.write(prepared.layout.lent, prepared.run.folder.lent)
        if prepared.parent_code:
            prepared.parent_code.write(prepared.run.folder.code)
        for bundle, other in prepared.other_parents.items():
            other.write(prepared.run.folder.code, f"{bundle}-")
    for index in indexes:
        run, plan = prepared.plans[index]
        write_files(plan, job_script(plan))
        if run.record.point and only is None:  # nobody can see a point before its sweep has a record
            run.folder.record.write_bytes(run.record.to_json(indent=None))
        else:
            run.save()
    whole = prepared.run
    whole.folder.log.parent.mkdir(exist_ok=True)  # or Slurm kills the job without a word
    if whole.record.points:
        whole.folder.script.write_bytes(os.fsencode(script_of(prepared)))
        whole.save()
    if prepared.job_ids:
        whole.folder.job_ids.write_text(prepared.job_ids)
    if prepared.shell:
        prepared.shell.save(whole.folder, prepared.request.scheduler.environment({}))
    prepared.layout.make_folders()
    watching.enrol(whole, prepared.request, prepared.home, is_new=only is None)


def write_files(plan: Plan, script: str) -> None:
    folder = plan.point.folder
    for needed in (folder.path, folder.private, *([folder.config] if len(plan.files) > 1 else [])):
        needed.mkdir(parents=True, exist_ok=True)
    for path, text in (*plan.files.items(), (folder.script, script)):
        path.write_bytes(os.fsencode(text))
