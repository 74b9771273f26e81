"""How the run of a script ends: failures, signals, requeues, and what `resume` and `reproduce` make of it."""

import json

import pytest

from tests.support.direct import job_of
from tests.support.training import record_of

FAIL = "import os\nif os.environ['SLURM_PROCID'] == '1':\n    raise ValueError('bad batch')"


@pytest.mark.parametrize(
    "script",
    ["srun python fail.py 2>&1 | tee log; echo $?", "set -e\nsrun python fail.py"],
)
def test_a_failed_step_fails_the_run_whatever_hides_it(bench, script):
    run = bench.project(f"#SBATCH -N 2\n{script}", **{"fail.py": FAIL}).run()

    shown = bench.user.runpack("status", run.folder).stdout
    assert (run.result.returncode, record_of(run.folder)["state"]) == (1, "failed")
    assert "rank 1 of srun0 (python fail.py) on node2 failed first" in shown and "ValueError: bad batch" in shown


def test_a_failure_that_the_script_deals_with_is_told_and_one_that_it_makes_good_is_not(bench):
    run = bench.project("""
        srun false || echo "no such luck"
        until srun bash -c '[[ -e tried ]] || { touch tried; exit 1; }'; do :; done
    """).run()

    shown = bench.user.runpack("status", run.folder).stdout
    assert record_of(run.folder)["state"] == "completed"
    assert "srun0 (false) failed with exit code 1" in shown and "srun1" not in shown


def test_the_signal_of_the_header_reaches_a_trap_that_requeues(bench, cluster):
    run = bench.project("""
        #SBATCH --signal=B:USR1@100 --time=60 --requeue --open-mode=append -o log
        trap 'echo saved >checkpoint; scontrol requeue "$SLURM_JOB_ID"; exit 0' USR1
        [[ ! -e checkpoint ]] || { trap '' USR1; echo "restart $SLURM_RESTART_COUNT: $(<checkpoint)"; exit; }
        srun sh -c 'echo first; exec sleep 300' &
        wait
    """).submit("job.slurm")
    run.await_log("first\n")

    # Only now, since a signal that is due from the start can come before the trap is set.
    cluster.admin("scontrol", "update", f"job={job_of(run)}", "EndTime=now+100")
    status = run.await_end()

    assert [attempt["outcome"] for attempt in status["attempts"]] == ["requeued", "completed"]
    assert [
        line for line in (bench.root / "log").read_text().splitlines() if "srun" not in line and "**" not in line
    ] == [
        "first",
        "restart 1: saved",
    ]


def test_a_cancelled_script_is_told_and_has_not_completed(bench):
    run = bench.project("trap 'echo told; exit 0' TERM\necho started\nsleep 300 &\nwait").submit("job.slurm")
    run.await_log("started")

    bench.user.runpack("cancel", run.folder)

    assert run.await_end()["state"] == "cancelled"
    run.await_log("told")


def test_the_scripts_own_failure_is_named_and_its_resume_has_the_first_jobs_id_and_variables(bench):
    bench.user.env["MOOD"] = "first"
    run = bench.project("""
        mkdir -p "out/$SLURM_JOB_ID" && cd "out/$SLURM_JOB_ID"
        [[ -e half ]] || { srun touch half; python -c 'import missing_thing'; exit 7; }
        echo "goes on: $(srun printenv MOO''D) $(squeue -h -j "$SLURM_JOB_ID" -o %T)"
    """).run()
    assert run.result.returncode == 7
    assert "the script on node" in bench.user.runpack("status", run.folder).stdout
    assert record_of(run.folder)["cause"] == "missing_module"
    bench.user.env["MOOD"] = "second"

    bench.user.runpack("resume", run.folder, "--wait")

    assert "goes on: first RUNNING" in run.log


TRAIN = """
import os, random, sys, time
random.seed(int(sys.argv[1]) + int(os.environ["SLURM_PROCID"]) if sys.argv[1] else None)
for step in range(5):
    time.sleep(random.SystemRandom().random() / 50)
    print(f"step={step} loss={random.random()}", flush=True)
os.makedirs(sys.argv[2], exist_ok=True)
open(f"{sys.argv[2]}/model-{os.environ['SLURM_PROCID']}", "w").write(str(random.random()))
"""
TRAINING = """
#SBATCH -N 2 --ntasks-per-node=1
set -x
export MASTER_PORT=$((RANDOM + 10000))
echo "START TIME: $(date), job $SLURM_JOB_ID"
srun python train.py "$1" "$HOME/runs/$SLURM_JOB_ID" 2>&1 | tee "$HOME/train.log"
"""


def test_a_script_is_reproduced(bench):
    run = bench.project(TRAINING, **{"train.py": TRAIN}).run("job.slurm", "1")
    before = {file: file.read_bytes() for file in (*bench.root.glob("slurm-*"), bench.user.home / "train.log")}

    done = bench.user.runpack("reproduce", run.folder, "--json", check=False)

    assert json.loads(done.stdout)["verdict"] == "identical", done.stdout
    assert "loss" in run.status()["metrics"]
    assert "model-1" in bench.user.runpack("files", run.folder).stdout
    assert bench.user.runpack("logs", run.folder, "--rank", "1").stdout.count("loss=") == 5
    assert {file: file.read_bytes() for file in (*bench.root.glob("slurm-*"), bench.user.home / "train.log")} == before


def test_a_task_of_an_array_differs_with_no_seed_and_with_one_a_colleague_reproduces_it_from_its_archive(bench):
    script = """
        #SBATCH --array=4-5 -o log-%a
        srun python train.py "${SLURM_ARRAY_TASK_ID#4}" "out/$SLURM_ARRAY_JOB_ID"
    """  # so the first task's seed is empty
    user, run = bench.user, bench.project(script, **{"train.py": TRAIN}).run()
    unseeded = user.runpack("reproduce", run.folder / "points/0", "--json", check=False)
    assert json.loads(unseeded.stdout)["verdict"] == "different", unseeded.stdout

    user.runpack("export", run.folder / "points/1", "-o", "paper.tar")
    user.run("bash", "-c", "rm project/log-* && mkdir colleague")
    user.env["HOME"] = str(user.dir / "colleague")
    del user.env["RUNPACK_HOME"]

    assert json.loads(user.runpack("reproduce", "paper.tar", "--json").stdout)["verdict"] == "identical"
    assert not list(bench.root.glob("log-*"))
