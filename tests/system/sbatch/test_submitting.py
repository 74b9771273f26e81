"""`runpack sbatch` takes what sbatch takes, and prints and writes what sbatch does."""

import re

from tests.support.jobs import header
from tests.support.training import record_of


def test_it_prints_the_jobs_id_and_leaves_the_log_where_sbatch_does(bench):
    run = bench.project("echo out; echo err >&2; echo out again").run()

    job = re.fullmatch(r"Submitted batch job (\d+)\n", run.result.stdout)[1]
    assert (bench.root / f"slurm-{job}.out").read_text() == "out\nerr\nout again\n"
    assert (run.result.returncode, record_of(run.folder)["job_id"]) == (0, job)
    assert bench.user.runpack("logs", run.folder).stdout == "out\nerr\nout again\n"


def test_patterns_name_the_logs_of_an_arrays_tasks_and_a_job_that_depends_on_it_sees_what_each_wrote(bench):
    bench.project("""
        #SBATCH --array=2,10 -J fit
        #SBATCH -o "logs/it's $x-%x-%A_%3a.out" -e logs/%a.err
        mkdir -p parts
        echo "task $SLURM_ARRAY_TASK_ID" | tee last.txt "parts/$SLURM_ARRAY_TASK_ID"
        srun bash -c 'echo problem >&2'
    """)
    bench.user.write(bench.root / "logs/2.err", "of an earlier job")
    array = bench.held()
    job = array.result.stdout.strip()
    merge = bench.held("-d", f"afterok:{job}", "--wrap", "cat parts/*")

    bench.release(array)

    assert {file.name: file.read_text() for file in (bench.root / "logs").iterdir()} == {
        f"it's $x-fit-{job}_002.out": "task 2\n",
        f"it's $x-fit-{job}_010.out": "task 10\n",
        "2.err": "problem\n",
        "10.err": "problem\n",
    }
    assert bench.release(merge) == ["completed"]
    assert merge.log.endswith("task 10\ntask 2\n")
    assert "several of the jobs that this one depends on wrote last.txt" in merge.log


def test_wrap_export_and_chdir_work_as_in_sbatch(bench):
    bench.project("true").user.env["LEFT_OUT"] = "1"
    words = ["--export=DUMPS,PATH,RATE=0.1", "-D", "conf", "-w", "node1", "--wrap", "python ../dump.py $RATE $LEFT_OUT"]

    (direct,), (frozen,) = bench.both_ways(*words)

    assert (frozen["arguments"], frozen["folder"]) == (["0.1"], str(bench.root / "conf"))
    assert frozen["variables"]["SLURM_SUBMIT_DIR"] == direct["variables"]["SLURM_SUBMIT_DIR"]
    assert frozen["variables"]["SLURM_JOB_NAME"] == direct["variables"]["SLURM_JOB_NAME"]


def test_a_script_may_come_on_standard_input_from_home_with_no_environment_active(slurm_user):
    script = "\ufeff#!/bin/bash\r\n#SBATCH -o said\r\npython3 -c 'print(6 * 7)'\r\n"
    slurm_user.runpack("sbatch", "--wait", "--quiet", input=script, cwd=slurm_user.home)
    assert (slurm_user.home / "said").read_text() == "42\n"


def test_the_project_that_a_script_changes_to_is_frozen_and_lint_findings_do_not_block(bench):
    bench.project("true")
    script = bench.user.write(
        "home/jobs/a.slurm", f"#!/bin/bash\n#SBATCH -n 2\ncd {bench.root}\nsrun python dump.py $SLURM_PROCID"
    )
    run = bench.held(script, cwd=bench.user.home)
    assert "a.slurm:4: error: $SLURM_PROCID is expanded by the batch shell" in run.result.stderr
    bench.user.run("rm", "-rf", bench.root)

    assert bench.release(run) == ["completed"], run.log
    assert [dump["code"] for dump in bench.dumps()] == ["frozen"] * 2


def test_flags_beat_variables_which_beat_the_header(bench):
    bench.project("#SBATCH -t 1 -p main --mem-per-cpu=5M --signal=B:USR1@30 --gpus-per-task=1 -n 2\ntrue")
    bench.user.env |= {"SBATCH_TIMELIMIT": "2", "SBATCH_PARTITION": "urgent"}

    asked = header(bench.submit("--dry-run", "-t3", "--mem", "1G", "job.slurm").result.stdout)

    assert {"--time=3", "--partition=urgent", "--mem=1G", "--signal=B:USR1@30", "--gpus-per-task=1"} < set(asked)
    assert not [option for option in asked if option.startswith(("--mem-per", "--gres", "--nodes", "--no-requeue"))]
    assert "to start at" in bench.submit("--test-only", "job.slurm").result.stderr
    assert not bench.user.run("squeue", "-h", "--name=job.slurm", "--partition=urgent").stdout


def test_what_slurm_refuses_leaves_nothing(bench):
    run = bench.project("true").submit("--partition=none", "job.slurm", check=False)
    assert (run.result.returncode, run.result.stdout, run.folder.exists()) == (2, "", False)
    assert "Slurm refused" in run.result.stderr


def test_a_bundle_of_a_script_runs_on_more_nodes_and_without_slurm(bench):
    bench.project('#SBATCH --ntasks=2 --nodes=1\nsrun python dump.py "$1" "${RATE:-unset}" "$SLURM_NTASKS"')
    bench.user.runpack("build", "--thin", "--script", "job.slurm", "-o", "../bundle.tar", "--", "a b", cwd=bench.root)
    bench.user.env["RATE"] = "of a later shell"

    for flags in (["--wait"], ["--local"]):
        bench.user.runpack("run", "bundle.tar", "--nodes", "2", "--env", f"DUMPS={bench.user.env['DUMPS']}", *flags)
        dumps = bench.dumps()
        assert [dump["arguments"] for dump in dumps] == [["a b", "unset", "4"]] * 4
        assert [dump["variables"]["SLURM_NODEID"] for dump in dumps] == ["0", "0", "1", "1"]


def test_a_job_sees_what_the_one_that_it_depends_on_wrote_in_the_checkout(bench):
    bench.project('echo "$1" >>chain.txt; cat chain.txt')
    first = bench.held("job.slurm", "first")
    second = bench.held(f"--dependency=afterany:{first.result.stdout.strip()}", "job.slurm", "second")

    assert bench.release(first) == bench.release(second) == ["completed"]
    assert second.log == "first\nsecond\n"


def test_nvidia_smi_is_the_hosts_and_ssh_and_sbcast_stay_in_the_container(bench):
    bench.user.write("bin/nvidia-smi", '#!/bin/sh\necho "GPU 0: $*"', 0o755)
    bench.user.write("bin/ssh", "#!/bin/sh\necho live", 0o755)
    bench.user.env["PATH"] += f":{bench.user.dir}/bin"
    run = bench.project("""
        #SBATCH -N 2
        nvidia-smi -L
        sbcast -f conf/train.yaml "$TMPDIR/copy"
        srun grep -q nodes "$TMPDIR/copy"
        ssh -o BatchMode=yes -n me@node2 "cd $PWD &&" python dump.py '$SLURMD_NODENAME'
    """).held()
    bench.user.write("project/version.py", "VERSION = 'edited'")

    assert bench.release(run) == ["completed"] and run.log.startswith("GPU 0: -L\n"), run.log
    assert [(dump["code"], dump["arguments"]) for dump in bench.dumps()] == [("frozen", ["node2"])]


def test_a_secret_of_the_shell_reaches_the_tasks_and_no_file(bench):
    token = bench.user.env["WANDB_API_KEY"] = "9f3a" + "c1d27be804" * 3 + "55aa66"
    run = bench.project("""[[ $(srun env | grep -c "_KEY=9f3a") == 1 ]] && env && srun env""").run()

    assert run.log.count("WANDB_API_KEY=***") == 2
    assert not bench.user.run("grep", "-rl", token, run.folder, bench.root, check=False).stdout
    assert record_of(run.folder)["state"] == "completed"
