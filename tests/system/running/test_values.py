"""Users' text stays text, from the recipe through the job script into the container."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.direct import job_of, run_project, submit_project
from tests.support.jobs import header

AWKWARD = [
    *("$(id)", "`id`", "$HOME", "${HOME}", "it's", '"quoted"', "a,b", "two\nlines", "", " ", ":", ";", "--", "-h"),
    *("\\", "\\n", "tab\t", "\r", "*", "~", "!", "#", "%j", "é日本", "@{tmp}", "@{}", "${local_rank}", "{{ x }}"),
    *("\n#SBATCH --nodes=9\ntouch injected", "')\ntouch injected\n(", "\u2019", "done", "--nnodes=5"),
]
SHELLCHECK = Path(sys.executable).with_name("shellcheck")


def random_texts(seed, count):
    rng = random.Random(seed)
    return ["".join(rng.choices(AWKWARD, k=rng.randint(1, 4))) for _ in range(count)]


def assert_shellcheck_passes(script):
    done = subprocess.run([SHELLCHECK, "-"], input=os.fsencode(script), capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


@pytest.mark.parametrize("seed", range(int(os.environ.get("RUNPACK_TEST_SEEDS", 1))))
def test_arguments_and_variables_arrive_byte_for_byte(slurm_lab, seed):
    texts = [text for text in AWKWARD + random_texts(seed, 60) if "${{" not in text and not text.startswith("~/")]
    typed = [*texts, "${{ output }}", os.fsdecode(b"not utf-8 \xff")]
    recipe = {
        "launcher": "srun",
        "command": ["python", "probe.py", *texts, *(f"${{{{ p{index} }}}}" for index in range(len(typed)))],
        "params": {f"p{index}": "default" for index in range(len(typed))},
        "env": {f"FROZEN_{index}": text for index, text in enumerate(texts)},
        "secrets": ["MY_SECRET"],
    }
    slurm_lab.project(**{"runpack.yaml": json.dumps(recipe, ensure_ascii=False)}).build()
    flags = [f"--{flag}{index}={text}" for index, text in enumerate(typed) for flag in ("set=p", "env=TYPED_")]
    secret = "$(id) 'a',\"b\"\nsecond line"

    run = slurm_lab.run("--nodes", "2", *flags, "--", *typed, env={"MY_SECRET": secret})

    assert [(probe["host"], probe["sum"]) for probe in run.probes()] == [("node1", 3), ("node2", 3)]
    for probe in run.probes():
        assert probe["argv"] == texts + typed + typed
        assert [probe["env"][f"FROZEN_{index}"] for index in range(len(texts))] == texts
        assert [probe["env"][f"TYPED_{index}"] for index in range(len(typed))] == typed
        assert probe["env"]["MY_SECRET"] == secret
    script = (run.folder / "job.sh").read_text()
    assert "--nodes=9" not in header(script)
    assert not any(line.startswith("touch injected") for line in script.splitlines())
    assert_shellcheck_passes(script)


def test_torchrun_cannot_take_or_expand_an_argument(torch_lab):
    run = run_project(torch_lab.project(), "--", "torchrun", "--standalone", "probe.py", *AWKWARD)

    assert [probe["argv"] for probe in run.probes()] == [AWKWARD]


def test_a_name_and_options_with_awkward_characters_reach_slurm_whole(slurm_lab):
    name, comment = "my run #1 \"a\" 'b' $(id) \\", "two words # not a comment"
    recipe = {"name": name, "command": "probe.py", "resources": {"sbatch": [f"--comment={comment}", "-H"]}}
    slurm_lab.project(**{"runpack.yaml": json.dumps(recipe)})

    job = job_of(submit_project(slurm_lab))

    assert slurm_lab.user.run("squeue", "-h", "-j", job, "-o", "%j|%k").stdout == f"{name}|{comment}\n"


def test_paths_with_spaces_commas_colons_and_symlinks_work(slurm_lab):
    user = slurm_lab.user
    odd = user.dir / 'odd, "name": 100% $x'
    user.write(odd / "real data/rows.txt", "rows")
    user.run("ln", "-s", odd / "real data", odd / "link, to: data")
    root = user.project(
        {"main.py": "import sys; open(sys.argv[2], 'w').write(open(sys.argv[1]).read())"}, odd / "co:de"
    )
    declared = ["--input", f"data={odd}/link, to: data", "--output", f"out={odd}/out, put"]
    slurm_lab.build(*declared, "--", "main.py", "${{ data }}/rows.txt", "${{ out }}/copy", cwd=root)
    folder = user.dir / "run folder: 50%j $y 'z'"

    user.runpack("run", slurm_lab.bundle, "--run-dir", folder, "--wait")

    assert (folder / "output/out/copy").read_text() == "rows"


def test_configs_are_rendered_for_the_run_and_late_values_for_each_node(slurm_lab):
    slurm_lab.project(
        """
        launcher: srun
        command: main.py ${{ config }} rank${{ node_rank }}@${{ master_addr }}:${{ master_port }} ${{ job_id }}
        params: {lr: 1e-4, batch: 64, version: 3.10}
        configs:
          ds.json: {lr: '${{ lr }}', micro: '${{ batch / world_size }}', tag: 'v${{ version }}', off: false}
          node.yaml: {rank: 'n${{ node_rank }}', type: NO, text: '@{tmp}'}
          plain.txt: template.txt
        """,
        main="""
        import os, probe, sys
        print("seen:", {name: open(f"{sys.argv[1]}/{name}").read() for name in sorted(os.listdir(sys.argv[1]))})
        """,
        **{"template.txt": "nodes=${{ nodes }}"},
    )

    run = run_project(slurm_lab, "--nodes", "2", "--set", "lr=3e-4")

    for rank, probe in enumerate(run.probes()):
        env = probe["env"]
        assert probe["argv"][1:] == [f"rank{rank}@{env['MASTER_ADDR']}:{env['MASTER_PORT']}", env["SLURM_JOB_ID"]]
        ds = json.dumps({"lr": 0.0003, "micro": 32, "tag": "v3.10", "off": False}, indent=2) + "\n"
        node = f"rank: \"n{rank}\"\ntype: NO\ntext: '@{{tmp}}'\n"
        assert f"seen: { ({'ds.json': ds, 'node.yaml': node, 'plain.txt': 'nodes=2'}) }" in run.log
    assert len(run.probes()) == 2


@pytest.mark.parametrize("seed", range(int(os.environ.get("RUNPACK_TEST_SEEDS", 1))))
def test_any_folder_or_file_name_survives_into_the_container(lab, seed):
    user = lab.user
    names = [f"n{index} {text.replace('/', '')}" for index, text in enumerate(random_texts(seed, 12))]
    files = [user.write(f"{name}/{name}", name) for name in names if "${{" not in name]
    declared = [word for index, file in enumerate(files[::2]) for word in ("--input", f"in{index}={file.parent}")]
    lab.project(main="import json, sys; print(json.dumps([open(p, newline='').read() for p in sys.argv[1:]]))")
    run = run_project(lab, *declared, "--", "main.py", *files)

    assert json.loads(run.log) == [file.name for file in files]
