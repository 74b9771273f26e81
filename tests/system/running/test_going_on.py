"""`exec`, and a run where a bundle or a path is expected."""

import json

from tests.support.direct import await_record, job_of, recorded
from tests.support.jobs import Run

TRAIN = """
    import json, os, sys
    os.makedirs("checkpoints/best"), os.makedirs(sys.argv[1])
    for path in ("checkpoints/best/w", f"{sys.argv[1]}/w", f"{sys.argv[2]}/w"):
        open(path, "w").write(os.environ["LR"])
    json.dump({"loss": 3}, open("/runpack/output/metrics.json", "w"))
"""
EVALUATE = """
    import os, sys
    print("seen", *(open(f"{folder}/w").read() for folder in sys.argv[1:]), os.environ["LR"])
    print("accuracy=0.5")
    for folder in (sys.argv[1], sys.argv[3]):
        open(f"{folder}/w", "w").write("evaluated")
    open(f"{sys.argv[2]}/score", "w").write("0.5")
"""


def execute(lab, original, *words, **options):
    folder = lab.next_folder()
    result = lab.user.runpack("exec", original, "--run-dir", folder, "--wait", *words, cwd=lab.root, **options)
    return Run(lab.user, folder, result)


def test_exec_gets_a_runs_code_and_results_wherever_they_lie_and_changes_none(lab):
    user, scratch = lab.user, lab.user.dir / "scratch"
    recipe = f"command: train.py {scratch} ${{{{ ckpt }}}}\noutputs: {{ckpt: ckpt}}\nparams: {{lr: 1}}\n"
    lab.project(recipe + "env: {LR: '${{ lr }}'}", train=TRAIN, evaluate=EVALUATE)
    first = lab.build_and_run("--set", "lr=7", "--name", "tuned")
    user.write(lab.root / "evaluate.py", "edited")
    user.write(lab.root / "checkpoints/best/w", "of the checkout")

    second = execute(lab, "tuned", "--", "python", "evaluate.py", "checkpoints/best", scratch, "${{ ckpt }}")

    record = recorded(second)
    assert "seen 7 7 7 7" in second.log
    assert (record["name"], record["parent"]) == ("tuned-evaluate", recorded(first)["id"])
    assert record["metrics"]["accuracy"] == 0.5 and "loss" not in record["metrics"]
    assert (second.folder / "work/project/checkpoints/best/w").read_text() == "evaluated"
    results = [first.folder / "work/project/checkpoints/best/w", first.folder / "output/ckpt/w", scratch / "w"]
    for change in (f"echo more >>{scratch}/w", f"echo new >{results[0]}", f"mv {scratch} {scratch}.old"):
        stopped = execute(lab, "tuned", "--", "sh", "-c", change, check=False)
        assert recorded(stopped)["cause"] == "kept_result"
    assert [file.read_text() for file in results] == ["7"] * 3
    assert json.loads(user.runpack("reproduce", second.folder, "--json").stdout)["verdict"] == "identical"
    user.runpack("export", second.folder, "-o", "evaluation.tar")
    assert user.runpack("shell", first.folder, "--", "sh", "-c", "cat checkpoints/best/w; echo $LR").stdout == "77\n"
    assert "runpack run --from" in execute(lab, "tuned", "--", "python", "new.py", check=False).result.stderr


def test_a_path_flag_finds_a_runs_results_or_says_that_there_are_none(lab):
    user = lab.user
    user.write("given/w", "built")
    user.write("also/w", ""), user.write("third/w", "")
    command = "sh -c 'cat $(find ${{ model }}/ ${{ b }}/ ${{ c }}/ -name w); eval \"$THEN\"'"
    lab.project(f"command: {command}\ninputs: {{model: ../given, b: ../also, c: ../third}}").build()

    def writing(script):
        return recorded(lab.run("--env", f"THEN={script}"))["id"]

    one = writing("mkdir -p saved/best; printf one >saved/best/w; echo >train.log")
    two = writing(f"mkdir saved {user.dir}/far; printf near >saved/w; printf far >{user.dir}/far/w")

    idle = lab.run("--path", f"model={one}", "--path", f"b={two}/saved", "--path", f"c={two}/far")
    assert idle.log == "onenearfar"
    assert f"{user.dir}/far" in lab.refusal("--path", f"model={two}")
    assert "left nothing at saved/last" in lab.refusal("--path", f"model={one}/saved/last")
    assert "left no results" in lab.refusal("--path", f"model={idle.folder}")
    assert user.runpack("run", one, "--env", "THEN=true").stdout == "built"


def test_exec_waits_for_a_queued_run_and_a_job_does_not_start_on_an_empty_result(slurm_lab):
    lab, user = slurm_lab, slurm_lab.user
    user.write("given/w", "")
    lab.project("command: sh -c 'mkdir saved; echo trained >saved/w'\ninputs: {model: ../given}")
    first = lab.build_and_submit("--sbatch=--hold", "--mem", "300M")
    evaluation = Run(user, lab.next_folder())
    user.runpack("exec", first.folder, "--run-dir", evaluation.folder, "--", "cat", "saved/w")
    assert "has not started" in lab.refusal("--path", f"model={first.folder}")
    empty = lab.submit("--path", f"model={first.folder}", "--after", first.folder)

    user.run("scontrol", "release", job_of(first))

    assert (await_record(evaluation)["state"], evaluation.log) == ("completed", "trained\n")
    assert "--mem=300M" in (evaluation.folder / "job.sh").read_text()
    assert await_record(empty)["cause"] == "no_results"


def test_a_later_runs_checkpoint_never_passes_for_an_earlier_ones(lab):
    user, scratch = lab.user, lab.user.dir / "scratch"
    user.write(scratch / "w", "by hand")
    lab.project(f"command: sh -c 'echo $LR >{scratch}/w; echo $LR >own'\ninputs: {{model: ../given}}")
    user.write("given/w", "")
    first, second = lab.build_and_run("--env", "LR=1"), lab.run("--env", "LR=2")

    stopped = execute(lab, first.folder, "--", "cat", scratch / "w", check=False)
    assert recorded(stopped)["cause"] == "replaced_result"
    assert execute(lab, first.folder, "--", "cat", "own").log == "1\n"
    assert execute(lab, second.folder, "--", "cat", scratch / "w").log == "2\n"
    assert "was rewritten after run" in lab.refusal("--path", f"model={first.folder}/scratch")
    assert "1 result rewritten since" in user.runpack("shell", first.folder, "--", "true").stderr
