"""Bad input gets one clear error and status 2, before anything is queued or half written."""

from tests.support.direct import submit_project


def test_a_cut_or_damaged_bundle_is_refused_in_any_store_and_a_whole_one_is_read_only_once(lab):
    user = lab.user
    lab.project()
    user.runpack("build", "-o", lab.bundle, "--", "probe.py", cwd=lab.root)
    whole = lab.bundle.read_bytes()

    def flipped(offset):
        return whole[:offset] + bytes([whole[offset] ^ 1]) + whole[offset + 1 :]

    middle = len(whole) // 2
    for index, content in enumerate([whole[:middle], flipped(middle), flipped(whole.index(b"all_reduce"))]):
        user.write(lab.bundle, content)
        assert "damaged" in lab.refusal(), index
    user.use_own_store()
    assert "damaged" in lab.refusal()

    user.write(lab.bundle, whole)
    assert lab.run().probes()
    # Its own thread's count, which unlike the process's leaves out the job's.
    program = "import runpack; runpack.run('bundle.tar'); print(open('/proc/thread-self/io').readline().split()[1])"
    assert int(user.run(lab.runpack_python, "-c", program).stdout) < len(whole) / 2


def test_what_this_machine_lacks_is_refused_with_the_next_step_and_spoils_nothing(lab, apptainer):
    user = lab.user
    user.write("data/rows", "")
    mine = user.write("used/notes", "mine")
    lab.project("command: probe.py\ninputs: {data: ../data}\noutputs: {exp: exp}").build()
    before = lab.bundle.read_bytes()
    no_runtime = {"PATH": user.env["PATH"].replace(f"{apptainer.program.parent}:", "")}

    assert "runpack setup" in lab.refusal(env=no_runtime)
    assert "runpack setup" in lab.build(env=no_runtime, check=False).stderr
    assert 'input "data" is missing: /no/such\n  At build time it held 1 file' in lab.refusal("--path", "data=/no/such")
    assert 'output "exp" is not writable' in lab.refusal("--path", "exp=/usr/share/misc")
    used = user.runpack("run", lab.bundle, "--run-dir", mine.parent, check=False)
    assert used.returncode == 2 and "is not empty" in used.stderr
    assert [path.name for path in mine.parent.iterdir()] == ["notes"]

    user.write(lab.root / "runpack.yaml", "command: probe.py ${{ lr }}\nparams: {rl: 1}")
    failed = lab.build(check=False)
    assert failed.returncode == 2 and '"lr" is not defined' in failed.stderr
    assert lab.bundle.read_bytes() == before


def test_a_program_that_is_not_in_the_image_is_found_before_the_queue(lab):
    run = submit_project(lab.project("command: pyhton probe.py"), check=False)

    assert (run.result.returncode, run.result.stderr.count("error: "), run.folder.exists()) == (2, 1, False)
    assert 'Did you mean "python"' in run.result.stderr


def test_slurms_refusal_comes_in_plain_words_and_leaves_no_run(slurm_lab):
    slurm_lab.project("launcher: srun\ncommand: probe.py").build()

    assert "That partition does not exist" in slurm_lab.refusal("--sbatch=--partition=nope")
    assert "that many GPUs" in slurm_lab.refusal("--gpus-per-node", "64")
    assert "not that many nodes" in slurm_lab.refusal("--nodes", "3")
    assert slurm_lab.user.runpack("ls", "--json").stdout.strip() == "[]"
