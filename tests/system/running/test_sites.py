import json

from tests.support.direct import run_project

SITES = "home/.config/runpack/sites"


def cluster_name(user):
    config = user.run("scontrol", "show", "config").stdout
    return next(line.split()[-1] for line in config.splitlines() if line.startswith("ClusterName"))


def test_the_clusters_site_gives_a_job_its_modules_binds_variables_paths_and_places(slurm_lab):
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
    slurm_lab.site(
        f"""
        store: $SCRATCH/store
        runs: $SCRATCH/runs
        setup:
          - export SINGULARITY_BIND={user.dir}/by-module:/opt/module
          - export SINGULARITYENV_BY_MODULE=yes HOST_ONLY=yes
        srun: --label
        binds: [{user.dir}/cray:/opt/cray:ro]
        env: {{NCCL_SOCKET_IFNAME: hsn}}
        paths: {{qa: ../../../../lustre, unused: /nowhere}}
        install_image: cd {user.dir} && install -D "$image" allowed/x.sif && echo "$PWD/allowed/x.sif"
        """,
        f"{SITES}/{cluster_name(user)}",
    )
    user.write(f"{SITES}/default.yaml", "setup: ['false']")
    env = {"SCRATCH": user.dir / "scratch"}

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
