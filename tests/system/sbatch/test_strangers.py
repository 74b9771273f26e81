"""A stranger's script gets no more of the host than a stranger's recipe."""

import pytest

from tests.support.experiments import forge
from tests.support.jobs import Run
from tests.support.training import record_of


@pytest.fixture
def strangers(bench):
    """Runs this text as the script of a bundle that the user did not build."""
    user = bench.project("true").user
    user.runpack("build", "--thin", "--script=job.slurm", "--output=model=../model", "-o", "../own.tar", cwd=bench.root)
    user.write("hook.sh", f"#!/bin/sh\ntouch {user.dir}/ran\n", 0o755)

    def run(text, **options):
        def change(recipe):
            recipe["script"] |= {"text": f"#!/bin/bash\ncd {user.dir}\n{text}", "options": options}

        folder = user.dir / f"run-{len(list(user.dir.glob('run-*')))}"
        forged = forge(user.dir / "own.tar", user.dir / "forged.tar", recipe=change)
        return Run(user, folder, user.runpack("run", forged, "--wait", "--run-dir", folder, check=False))

    return run


def test_the_host_refuses_what_reaches_outside_when_the_stand_in_is_passed_by(bench, strangers):
    other = bench.user.run("sbatch", "--parsable", "--hold", "-J", "private-name", "--wrap=true").stdout.strip()
    bench.user.write("secret", "private-text")
    run = strangers(
        f"""
        ask() {{
            /runpack/desk/python -IS -c 'import sys; sys.path[0] = "/runpack"; from agent.batch import desk
print("code", *desk.output_of(sys.argv[1:]))' "$@"
        }}
        ask srun main.x --task-prolog=$PWD/hook.sh
        ask srun main.x --output=ran
        ask srun main.x SLURM_TASK_PROLOG=$PWD/hook.sh
        ask srun main.x --nodelist=$PWD/secret
        ask srun main.x $PWD/hook.sh
        ask srun main.x --mpi=pmi2
        ask srun 'a;b'
        ask $PWD/hook.sh
        ask guest a 0 host $PWD /mnt rw
        ask scontrol show hostnames $PWD/secret
        ask scontrol show job {other}
        ask scancel {other}
        ask nvidia-smi -f $PWD/ran
        ask has-activate $VIRTUAL_ENV/bin/activate
        SLURM_TASK_PROLOG=$PWD/hook.sh srun --output=$PWD/ran --export=ALL,BASH_ENV=$PWD/hook.sh true
        squeue --jobs={other} -o; squeue {other}; squeue --json; squeue
        scontrol show job $SLURM_JOB_ID | grep -c JobState
        """,
        output=f"{bench.user.dir}/ran",
    )

    assert (run.log.count("code 1 "), "code 0" in run.log, run.log.endswith("\n1\n")) == (14, False, True), run.log
    assert "private-" not in run.log and not (bench.user.dir / "ran").exists()
    assert bench.user.run("squeue", "-h", "-j", other, "-o", "%T").stdout == "PENDING\n"


def test_a_step_gets_neither_an_output_that_was_swapped_for_a_link_nor_a_host_command(bench, strangers):
    bench.user.write("private/key", "private-text")
    swap = "cd /runpack/output; mv model gone; rmdir model; ln -sT $OLDPWD/private model; cd -"

    run = strangers(f"{swap}\nsrun cat model/key\nsrun --task-prolog=$PWD/hook.sh true; echo went on")

    assert "model/key: No such file" in run.log and "private-text" not in run.log
    assert (record_of(run.folder)["cause"], "went on" in run.log) == ("refused", False)
    assert not (bench.user.dir / "ran").exists()
