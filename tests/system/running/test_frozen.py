"""A job runs what was frozen, and none of the host's live code or settings."""

import json

from tests.stack import wait_for
from tests.support.direct import await_record, job_of, run_project, submit_project
from tests.support.jobs import MODEST, Lab

VERSIONS = """
import helper, package, sys
print("seen:", helper.VERSION, package.VERSION, *(open(path).read().strip() for path in sys.argv[1:]))
"""


def own_venv(user, path="venv"):
    user.run("/usr/bin/python3", "-m", "venv", "--without-pip", path)
    return next((user.dir / path).glob("lib/python*/site-packages"))


def test_edit_while_queued_does_not_reach_the_job(slurm_user):
    packages = own_venv(slurm_user)
    slurm_user.write(packages / "package.py", "VERSION = 'frozen'")
    lab = Lab(slurm_user, slurm_user.dir / "venv").project(main=VERSIONS, helper="VERSION = 'frozen'")
    config = slurm_user.write("elsewhere/config.yaml", "frozen")
    run = submit_project(lab, "--sbatch=--hold", "--", "python", "main.py", config)

    slurm_user.write(lab.root / "helper.py", "VERSION = 'edited'")
    slurm_user.write(packages / "package.py", "VERSION = 'edited'")
    slurm_user.write(config, "edited")
    slurm_user.run("scontrol", "release", job_of(run))

    assert await_record(run)["state"] == "completed"
    assert "seen: frozen frozen frozen" in run.log


def test_code_is_frozen_by_whichever_name_it_is_reached(lab):
    lab.project(
        main="import sys\nfor path in sys.argv[2:]: print('seen:', open(path).read())", **{"note.txt": "frozen"}
    )
    user = lab.user
    user.run("ln", "-s", user.dir, "second-name")
    user.run("ln", "-s", lab.root, "third-name")
    second = user.dir / "second-name/project"
    # The first argument mounts the folder above the checkout, with the live one in it.
    paths = [user.dir, lab.root / "note.txt", second / "note.txt", user.dir / "third-name/note.txt"]
    lab.build("--", "python", "main.py", *paths, cwd=second, env={"PWD": second})
    user.write(lab.root / "note.txt", "edited")

    assert lab.run().log.count("seen: frozen") == 3


def test_nothing_of_the_submitting_shell_reaches_the_job_but_each_task_keeps_what_slurm_set(slurm_lab):
    user = slurm_lab.user
    slurm_lab.project("launcher: srun\ncommand: probe.py").build()
    user.write("home/.local/lib/python3.11/site-packages/usercustomize.py", "raise SystemExit('from ~/.local')")
    user.write("live/json.py", "raise SystemExit('from PYTHONPATH')")
    shell = {
        "MY_SETTING": "leak",
        "APPTAINERENV_INJECTED": "leak",
        "SINGULARITYENV_ALSO": "leak",
        "APPTAINER_BIND": f"{user.dir}/live:{slurm_lab.root}",
        "APPTAINER_MOUNT": "type=bind,src=/no/such/leak,dst=/leak",
        "APPTAINER_OVERLAY": "/no/such/leak.img",
        "https_proxy": "http://leak.invalid",
        "CUDA_VISIBLE_DEVICES": "7",
        "SLURM_NTASKS": "9",
        "SLURM_CPU_BIND": "mask_cpu:0xleak",
        "SLURM_MEM_PER_CPU": "999999",
        "SBATCH_EXPORT": "NONE",
    }

    probes = slurm_lab.run("--nodes", "2", "--gpus-per-node", "2", *MODEST, env=shell).probes()

    assert [(p["host"], p["sum"]) for p in probes] == [("node1", 10)] * 2 + [("node2", 10)] * 2
    for rank, env in enumerate(probe["env"] for probe in probes):
        assert "leak" not in json.dumps(env)
        assert (env["SLURM_PROCID"], env["SLURM_LOCALID"], env["SLURM_NTASKS"]) == (str(rank), str(rank % 2), "4")
        assert (env["WORLD_SIZE"], env["LOCAL_RANK"]) == ("4", str(rank % 2))
        assert env["CUDA_VISIBLE_DEVICES"] == "0,1"
        assert env["HOME"] == str(user.home)


def test_a_mount_that_hides_the_frozen_code_stops_the_job(lab):
    lab.project(main="print('ran')")
    site = lab.site(f"setup: ['export SINGULARITY_BIND={lab.root} APPTAINER_BIND={lab.root}']")

    run = run_project(lab, "--site", site, "--", "main.py", check=False)

    assert run.result.returncode == 127
    assert f"{lab.root} is not the frozen one" in run.log
    assert "ran" not in run.log.split()


def test_jit_caches_and_tmp_are_private_to_a_node_and_removed(slurm_lab):
    slurm_lab.project(
        "launcher: srun\ncommand: main.py ${{ tmp }}",
        main="""
        import os, socket, sys, time
        for folder in (sys.argv[1], os.environ["TRITON_CACHE_DIR"], os.environ["TORCH_EXTENSIONS_DIR"]):
            os.makedirs(folder, exist_ok=True)
            open(f"{folder}/{socket.gethostname()}.mark", "w").close()
        import probe
        time.sleep(0.2)
        print("seen:", *{name for _, _, names in os.walk(sys.argv[1]) for name in names})
        """,
    )
    shared = slurm_lab.user.dir / "not-really-local"

    run = run_project(slurm_lab, "--nodes", "2", "--site", slurm_lab.site(f"tmp: {shared}"))

    assert sorted(line for line in run.log.splitlines() if "seen" in line) == ["seen: node1.mark", "seen: node2.mark"]
    wait_for(lambda: not list(shared.iterdir()), 10, "the job's folder to be removed")


def test_an_unchanged_project_gets_the_same_id(lab):
    def built_id():
        return json.loads(lab.build("--json", "--", "probe.py").stdout)["id"]

    lab.project()
    first = built_id()
    assert built_id() == first


def test_shell_opens_the_frozen_environment_with_the_bundles_paths_and_asking_for_a_birth_time_does_not_hang(lab):
    data = lab.user.write("data/rows.txt", "rows")
    lab.project("command: probe.py\ninputs: {data: ../data}\nenv: {DATA: '${{ data }}'}", **{"note.txt": "frozen"})
    lab.build()
    lab.user.write(lab.root / "note.txt", "edited")

    line = 'cat note.txt "$DATA/rows.txt"; echo; stat /usr/bin/env; exit 7'
    typed = lab.user.runpack("shell", lab.bundle, input=line, check=False, timeout=120)
    lab.user.run("rm", "-r", data.parent)
    given = lab.user.runpack("shell", lab.bundle, "--", "python", "-c", "import sys; print(sys.prefix, '${{ x }}')")

    assert (typed.stdout.splitlines()[0], typed.returncode) == ("frozenrows", 7) and "Birth:" in typed.stdout
    assert given.stdout == f"{lab.user.env['VIRTUAL_ENV']} ${{{{ x }}}}\n"
    assert "is not on this machine" in given.stderr


def test_a_venv_in_the_checkout_and_source_outside_it_or_behind_a_link_are_frozen_with_their_neighbours(user):
    user.project({"installed.py": "VERSION = 'frozen'"}, name="library")
    user.write("on-path/package.py", "VERSION = 'frozen'")
    outside = "import helper, installed, package; print('outside:', helper.VERSION, installed.VERSION, package.VERSION)"
    user.write("other/main.py", outside)
    user.write("other/helper.py", "VERSION = 'frozen'")
    linked = "import sys; sys.path.append('.')\nimport helper, shared.u; print('linked:', helper.A, shared.u.B)"
    user.write("tools/main.py", linked)
    user.write("tools/helper.py", "A = 'frozen'"), user.write("shared/u.py", "B = 'frozen'")
    lab = Lab(user, user.dir / "project/.venv")
    lab.project("steps: [{name: outside, command: python ../other/main.py}, {name: linked, command: main.py}]")
    user.run("ln", "-s", "../tools/main.py", "../shared", ".", cwd=lab.root)
    user.write(own_venv(user, "project/.venv") / "library.pth", str(user.dir / "library"))
    lab.build(env={"PYTHONPATH": "../on-path"})
    user.run("rm", "-rf", "project", "library", "on-path")
    user.write("other/helper.py", "VERSION = 'edited'")
    user.write("tools/helper.py", "A = 'edited'"), user.write("shared/u.py", "B = 'edited'")

    log = lab.run().log

    assert "outside: frozen frozen frozen" in log and "linked: frozen frozen" in log
