from __future__ import annotations

import sys

from typer import Context, Exit

from runpack.cli import terminal


def command(context: Context) -> None:
    """Freeze a launch script as it is, and submit it: runpack sbatch [SBATCH OPTIONS] SCRIPT [ARGS...]"""
    from runpack.freeze.sbatch import sbatch
    from runpack.job import follow

    submitted = sbatch(context.obj, lambda is_verbose: terminal.Terminal(is_brief=not is_verbose))
    options, run = submitted.options, submitted.run
    if not run:
        print(submitted.preview, end="", file=sys.stderr if "test-only" in options else sys.stdout)
        return
    if "parsable" in options or "quiet" not in options:
        job = (";" if "parsable" in options else " on cluster ").join(
            filter(None, [run.record.job_id, run.record.job_cluster])
        )
        print(job if "parsable" in options else f"Submitted batch job {job}", flush=True)
    if "wait" in options:
        code = follow.wait(run, None, terminal.Terminal()).record.exit_code
        raise Exit(1 if code is None else code)
