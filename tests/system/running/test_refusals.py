"""Bad input gets one clear error and status 2, before anything is queued or half written."""

import pytest

from tests.support.direct import run_project, submit_project


def test_a_cut_or_damaged_bundle_is_refused_with_a_warm_store_and_an_empty_one(lab):
    user = lab.user
    lab.project()
    user.runpack("build", "-o", lab.bundle, "--", "probe.py", cwd=lab.root)
    whole = lab.bundle.read_bytes()

    def flipped(offset):
        return whole[:offset] + bytes([whole[offset] ^ 1]) + whole[offset + 1 :]

    in_manifest = whole.index(b"/project") + 2
    cases = [b"", b"not a tar", whole[:700], whole[: len(whole) // 2], whole[:-600], flipped(in_manifest)]
    for index, content in enumerate([*cases, flipped(len(whole) // 2), flipped(whole.index(b"all_reduce"))]):
        user.write(lab.bundle, content)
        assert "damaged" in lab.refusal(), index
    user.use_own_store()
    assert "damaged" in lab.refusal()

    user.write(lab.bundle, whole)
    assert lab.run().probes()


def test_a_missing_runtime_points_to_setup(lab, apptainer):
    lab.project().build("--", "probe.py")
    path = lab.user.env["PATH"].replace(f"{apptainer.program.parent}:", "")

    assert "runpack setup" in lab.refusal(env={"PATH": path})
    assert "runpack setup" in lab.build("--", "probe.py", env={"PATH": path}, check=False).stderr


def test_bad_flags_are_refused_with_the_next_step(lab):
    lab.user.write("data/rows", "")
    lab.project("launcher: srun\ncommand: probe.py ${{ lr }}\nparams: {lr: 1}\ninputs: {data: ../data}").build()
    expected = {
        ("--set", "rl=2"): "lr",
        ("--path", "dat=x"): 'Did you mean "data"',
        ("--path", "data=/no/such"): 'input "data" is missing: /no/such\n  At build time it held 1 file',
        ("--launcher", "torchrun"): "needs torch",
        ("--launcher", "single", "--nodes", "2"): "srun, torchrun, accelerate, deepspeed, mpi, node",
        ("--from", "abcdef"): "no such run",
    }
    for flags, words in expected.items():
        assert words in lab.refusal(*flags), flags


@pytest.mark.parametrize(
    ("command", "words"),
    [("trian.py", "trian.py is not in the bundle"), ("pyhton probe.py", 'Did you mean "python"')],
)
def test_a_program_that_is_not_in_the_bundle_is_found_before_the_queue(lab, command, words):
    run = submit_project(lab.project(f"command: {command}"), check=False)

    assert (run.result.returncode, run.result.stderr.count("error: "), run.folder.exists()) == (2, 1, False)
    assert words in run.result.stderr


def test_slurms_refusal_comes_in_plain_words_and_leaves_no_run(slurm_lab):
    slurm_lab.project("launcher: srun\ncommand: probe.py").build()

    assert "That partition does not exist" in slurm_lab.refusal("--sbatch=--partition=nope")
    assert "that many GPUs" in slurm_lab.refusal("--gpus-per-node", "64")
    assert "not that many nodes" in slurm_lab.refusal("--nodes", "3")
    assert slurm_lab.user.runpack("ls", "--json").stdout.strip() == "[]"


def test_an_unwritable_output_or_a_used_run_folder_is_refused(lab):
    lab.project("command: probe.py\noutputs: {exp: exp}").build()
    mine = lab.user.write("used/notes", "mine")

    assert 'output "exp" is not writable' in lab.refusal("--path", "exp=/usr/share/misc")
    used = lab.user.runpack("run", lab.bundle, "--run-dir", mine.parent, check=False)
    assert used.returncode == 2 and "is not empty" in used.stderr
    assert [path.name for path in mine.parent.iterdir()] == ["notes"]


def test_a_failed_build_leaves_the_previous_bundle_whole(lab):
    lab.project("command: probe.py").build()
    before = lab.bundle.read_bytes()
    lab.user.write(lab.root / "runpack.yaml", "command: probe.py ${{ lr }}\nparams: {rl: 1}")

    failed = lab.build(check=False)

    assert failed.returncode == 2 and '"lr" is not defined' in failed.stderr
    assert lab.bundle.read_bytes() == before


def test_init_writes_a_recipe_that_builds_and_is_not_overwritten_unasked(lab):
    words = ["probe.py", "two words", "it's", "--out=${{ output }}", "$(id)"]
    lab.project()
    lab.user.runpack("init", "--", "python", *words, cwd=lab.root)

    assert run_project(lab).probes()[0]["argv"] == ["two words", "it's", "--out=/runpack/output", "$(id)"]
    assert lab.user.runpack("init", cwd=lab.root, check=False).returncode == 2
