import json

import pytest

from tests.support.direct import recorded, run_project, submit_project
from tests.support.jobs import header


def test_a_site_gives_a_job_its_modules_binds_variables_paths_and_places(slurm_lab):
    user = slurm_lab.user
    for name in ("data/rows", "lustre/rows", "cray/lib", "by-module/lib"):
        user.write(name, name)
    slurm_lab.project(
        """
        command: [bash, -c, 'cat $0/rows /opt/cray/lib /opt/module/lib; python probe.py', '${{ qa }}']
        inputs: {qa: ../data}
        env: {NCCL_SOCKET_IFNAME: eth9}
        """
    )
    user.runpack("build", "-o", slurm_lab.bundle, cwd=slurm_lab.root)
    site = slurm_lab.site(
        f"""
        store: $SCRATCH/store
        runs: $SCRATCH/runs
        setup:
          - export SINGULARITY_BIND={user.dir}/by-module:/opt/module
          - export SINGULARITYENV_BY_MODULE=yes HOST_ONLY=yes
        srun: --label
        binds: [cray:/opt/cray:ro]
        env: {{NCCL_SOCKET_IFNAME: hsn}}
        paths: {{qa: lustre, unused: /nowhere}}
        install_image: cd {user.dir} && install -D "$image" allowed/x.sif && echo "$PWD/allowed/x.sif"
        """
    )
    env = {"SCRATCH": user.dir / "scratch", "RUNPACK_SITE": site}

    done = user.runpack("run", slurm_lab.bundle, "--wait", "--json", env=env)

    folder = user.dir / "scratch/runs" / json.loads(done.stdout)["id"]
    assert "0: lustre/rowscray/libby-module/lib" in done.stderr
    seen = json.loads((folder / "output/probe-main-0.json").read_text())["env"]
    assert (seen["NCCL_SOCKET_IFNAME"], seen["BY_MODULE"], seen.get("HOST_ONLY")) == ("hsn", "yes", None)
    assert seen["SINGULARITY_CONTAINER"] == f"{user.dir}/allowed/x.sif"
    assert any((user.dir / "scratch/store/blobs/sha256").iterdir())
    assert folder.name in user.runpack("ls", env=env).stdout


def test_the_setups_overlay_and_a_path_below_the_source_of_a_renamed_bind_are_mounted(lab):
    lab.user.write("packed/dataset/rows", "from the overlay")
    lab.user.run("mksquashfs", "packed", "data.sqf")
    rows = lab.user.write("lustre/rows", "the rows")
    program = "import sys; print(open('/data' + 'set/rows').read(), open(sys.argv[1]).read())"
    lab.project("command: main.py ${{ data }}\nparams: {data: none}", main=program)
    site = lab.site(f"setup: export SINGULARITY_OVERLAY={lab.user.dir}/data.sqf:ro\nbinds: {rows.parent}:/opt/p")

    run = run_project(lab, "--site", site, "--set", f"data={rows}")

    assert "from the overlay the rows" in run.log


@pytest.mark.parametrize(("last_line", "state"), [("true", "completed"), ("module load nothing", "failed")])
def test_the_setup_may_use_the_scripts_own_names_and_a_trap_and_the_job_still_records_its_end(lab, last_line, state):
    kept, trapped = lab.user.write("mine/file", "kept"), lab.user.dir / "mine/of-the-site"
    names = " ".join(f"{name}={kept.parent}" for name in ("tmp", "run", "store", "nodes", "job", "attempt"))
    traps = ["mkdir $run/of-the-site", "trap 'rm -r $run/of-the-site' EXIT TERM", "(trap 'echo inner' EXIT)"]
    site = {"setup": [names, "export ON_THE_NODE=$tmp/local", *traps, last_line], "tmp": "$ON_THE_NODE"}

    run = run_project(lab.project("command: probe.py"), "--site", lab.site(json.dumps(site)), check=False)

    assert recorded(run)["state"] == state
    if state == "failed":
        assert (run.result.returncode, run.probes()) == (127, []) and "module: command not found" in run.result.stderr
    assert f" ended {state} " in (run.folder / ".runpack/events").read_text()
    assert not trapped.exists() and run.log.count("inner") == 1
    assert sorted(path.name for path in kept.parent.rglob("*")) == ["file", "local"][: 1 + (state == "completed")]


def test_a_signal_during_the_setup_leaves_its_variables_alone(lab):
    lab.project("command: probe.py")
    site = lab.site("""setup: [tmp=mine run=mine, kill -USR1 $$, kill -TERM $$, 'echo "then: $tmp $run"']""")

    run = run_project(lab, "--site", site, check=False)

    assert "then: mine mine" in run.log
    assert (recorded(run)["state"], run.probes()) == ("cancelled", [])


def test_a_site_is_chosen_by_the_clusters_name(slurm_lab):
    user = slurm_lab.project("command: probe.py").user
    config = user.run("scontrol", "show", "config").stdout
    cluster_name = next(line.split()[-1] for line in config.splitlines() if line.startswith("ClusterName"))
    for name, account in {"default": "default", cluster_name: "ours"}.items():
        user.write(f"home/.config/runpack/sites/{name}.yaml", f"resources: {{account: {account}}}")

    assert "--account=ours" in header(submit_project(slurm_lab, "--dry-run").result.stdout)
