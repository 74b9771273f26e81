"""Shorter ways to a run and to what became of it. Each command that a test does without saves half a second."""

from runpack.runs import events
from runpack.runs.folder import RunFolder
from tests.support.training import record_of


def submit_project(lab, *arguments, **options):
    """Builds and submits in one command. `--env` and `--isolated` then go into the bundle."""
    return lab.start(*arguments, cwd=lab.root, **options)


def run_project(lab, *arguments, **options):
    return submit_project(lab, "--wait", *arguments, **options)


def recorded(run):
    """What runpack noted at its last look. After a command that has waited for the end, `status` says the same."""
    return record_of(run.folder)


def await_record(run):
    run.user.runpack("logs", "-f", run.folder, timeout=300, check=False)
    return recorded(run)


def job_of(run):
    return events.read(RunFolder(run.folder)).job_id
