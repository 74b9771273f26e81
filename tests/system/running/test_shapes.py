"""One bundle at any shape, on Slurm, in an allocation and locally."""

import shlex

from tests.support.direct import await_record, job_of
from tests.support.jobs import MODEST, Run, header


def assert_group(probes, nodes, procs, hosts):
    size = nodes * procs
    assert [probe["rank"] for probe in probes] == list(range(size))
    assert {(probe["env"]["WORLD_SIZE"], probe["sum"]) for probe in probes} == {(str(size), size * (size + 1) // 2)}
    assert len({probe["host"] for probe in probes}) == hosts
    assert [probe["env"]["LOCAL_RANK"] for probe in probes] == [str(rank % procs) for rank in range(size)]


def test_one_bundle_runs_at_several_shapes_on_slurm_and_locally(slurm_lab):
    slurm_lab.project("launcher: srun\ncommand: python -m probe ${{ rank }}").build()

    for nodes, procs, is_local in [(2, 2, False), (1, 2, True)]:
        run = slurm_lab.run("--nodes", nodes, "--procs-per-node", procs, *["--local"] * is_local)
        assert_group(run.probes(), nodes, procs, hosts=1 if is_local else nodes)
        assert [probe["argv"] for probe in run.probes()] == [[str(rank)] for rank in range(nodes * procs)]
        assert "rehearsal" not in run.result.stderr


def test_inside_an_allocation_a_run_starts_at_once_and_no_job_is_queued(slurm_lab):
    user = slurm_lab.user
    slurm_lab.project("launcher: srun\ncommand: probe.py").build()
    user.write(
        "session.sh",
        """
        echo "$SLURM_JOB_ID" > job
        runpack run bundle.tar --nodes 1 --procs-per-node 1 --run-dir part || exit
        runpack run bundle.tar --run-dir whole || exit
        runpack run bundle.tar --nodes 3 2> refusal || true
        """,
    )

    user.run("salloc", "-N2", "-n2", "-c2", "--gres=gpu:2", "srun", "-N1", "-n1", "bash", "session.sh")

    for name, nodes, procs in [("part", 1, 1), ("whole", 2, 2)]:
        probes = Run(user, user.dir / name).probes()
        assert_group(probes, nodes, procs, hosts=nodes)
        assert {probe["env"]["SLURM_JOB_ID"] for probe in probes} == {(user.dir / "job").read_text().strip()}
    assert "this allocation has 2" in (user.dir / "refusal").read_text()


def test_a_wrapper_gets_its_place_and_can_list_the_nodes_as_it_does_outside_a_container(slurm_lab):
    lists = ["gpu[08-10,7],login", "a[1-2]-ib[0-1]", "n[098-101] b"]
    wrapper = f"""
        out=$RUNPACK_OUTPUT/$NODE_RANK
        {{ scontrol show hostnames "$SLURM_JOB_NODELIST"; scontrol show hostname; echo "$NODES"; }} > "$out.nodes"
        for list in {shlex.join(lists)}; do scontrol show hostnames "$list"; done > "$out.lists"
        scontrol requeue 1 || echo refused
        python probe.py
    """
    recipe = "launcher: node\ncommand: bash wrapper.sh\nenv: {NODES: '${{ hostnames }}'}"
    slurm_lab.project(recipe, **{"wrapper.sh": wrapper})

    run = slurm_lab.build_and_run("--nodes", "2", "--gpus-per-node", "2", *MODEST)

    probes = run.probes()
    assert [(p["host"], p["env"]["NODE_RANK"], p["sum"]) for p in probes] == [("node1", "0", 3), ("node2", "1", 3)]
    assert {(p["env"]["NNODES"], p["env"]["GPUS_PER_NODE"]) for p in probes} == {("2", "2")}
    by_slurm = "".join(slurm_lab.user.run("scontrol", "show", "hostnames", text).stdout for text in lists)
    assert "gpu09\n" in by_slurm and (run.folder / "output/0.lists").read_text() == by_slurm
    assert [(run.folder / f"output/{rank}.nodes").read_text() for rank in (0, 1)] == ["node1\nnode2\n" * 3] * 2
    assert run.log.count("its recipe has no `requeue`") == run.log.count("refused") == 2
    here = slurm_lab.run("--nodes", "2", "--local")
    assert (here.folder / "output/1.nodes").read_text() == "head\n" * 6


def test_two_jobs_on_the_same_nodes_do_not_collide(slurm_lab):
    slurm_lab.project(
        "launcher: srun\ncommand: main.py ${{ meet }}\nmounts: {meet: ../meet}",
        main="""
        import os, sys, time
        open(f"{sys.argv[1]}/{os.environ['SLURM_JOB_ID']}", "w").close()
        while len(os.listdir(sys.argv[1])) < 2:
            time.sleep(0.05)
        import probe
        """,
    )

    runs = [slurm_lab.build_and_submit("--nodes", "2"), slurm_lab.submit("--nodes", "2")]

    for run in runs:
        assert await_record(run)["state"] == "completed"
        assert_group(run.probes(), 2, 1, hosts=2)
    assert len({run.probes()[0]["env"]["MASTER_PORT"] for run in runs}) == 2


def test_the_dry_run_is_the_script_that_is_submitted_and_writes_nothing(slurm_lab):
    slurm_lab.project("launcher: srun\ncommand: probe.py\nresources: {time: 20:00:00, mem: 1G}").build()
    flags = ("--nodes", "2", "--gpus-per-node", "1", "--sbatch=--hold")
    flags += ("--partition", "urgent", "--account", "lab", "--mem", "300M", "--cpus-per-node", "3")

    script = slurm_lab.script("--run-dir", "run-1", *flags)
    assert not (slurm_lab.user.dir / "run-1").exists()
    run = slurm_lab.submit(*flags)

    assert script == (run.folder / "job.sh").read_text()
    plain = slurm_lab.user.runpack("run", "--dry-run", cwd=slurm_lab.root).stdout
    assert "singularity exec --nv" in script and "--nv" not in plain and "--mem=1G" in header(plain)
    assert {"--nodes=2", "--gres=gpu:1", "--time=20:00:00", "--mem=300M"} <= set(header(script))
    asked = slurm_lab.user.run("squeue", "-h", "-j", job_of(run), "-o", "%D %l %m %b %P %a %C").stdout
    assert asked.split() == ["2", "20:00:00", "300M", "gres/gpu:1", "urgent", "lab", "6"]
