"""Secrets reach the job through the environment, and appear nowhere else."""

from pathlib import Path

from tests.support.direct import await_record

VALUE = "s3cr3t-" + "v4lu3-0f-7h3-k3y"
WAITS = """
import hashlib, os, time
print("got", *(hashlib.md5(os.environ[name].encode()).hexdigest()[:6] for name in ("MY_KEY", "HF_TOKEN", "FROM_FILE")))
while not os.path.exists("go"):
    time.sleep(0.1)
"""


def test_no_value_is_in_the_bundle_script_record_dry_run_or_process_list(slurm_lab):
    user, env = slurm_lab.user, {"MY_KEY": VALUE}
    slurm_lab.project("command: main.py\nsecrets: [MY_KEY, FROM_FILE]", main=WAITS)
    user.write(slurm_lab.root / ".env", f"MY_KEY={VALUE}")
    careless = user.write(slurm_lab.root / "careless.py", f"key = {VALUE!r}")
    assert "careless.py:1" in slurm_lab.build(env=env, check=False).stderr and not slurm_lab.bundle.exists()
    careless.unlink()
    built = slurm_lab.build(env=env)
    user.write("token", f"{VALUE}\n")
    flags = ["--site", slurm_lab.site("secrets: {FROM_FILE: token}"), "--env", f"HF_TOKEN={VALUE}"]
    script = slurm_lab.script(*flags, env=env)

    run = slurm_lab.submit(*flags, env=env)
    run.await_log("got ")
    commands = [line for path in Path("/proc").glob("[0-9]*/cmdline") if (line := _read(path))]
    user.write(run.folder / "work/project/go", "")
    await_record(run)

    assert len(set(run.log.split()[1:4])) == 1
    assert "left out" in built.stderr and ".env" in built.stderr
    files = [slurm_lab.bundle, *(path for path in run.folder.rglob("*") if path.is_file())]
    assert not [path for path in files if VALUE.encode() in path.read_bytes()]
    assert not [command for command in commands if VALUE.encode() in command]
    assert VALUE not in script + run.result.stderr


def test_a_secret_for_a_shell_is_passed_on_and_not_written_down(lab):
    lab.project().build("--", "probe.py")
    look = 'test -n "$HF_TOKEN" && ! grep -rqs "$HF_TOKEN" /runpack'

    lab.user.runpack("shell", lab.bundle, "--env", f"HF_TOKEN={VALUE}", "--", "sh", "-c", look)


def test_build_names_the_shells_variables_that_matter_and_a_run_takes_its_caches_but_not_jit_ones(lab):
    shell = {"NCCL_DEBUG": "INFO", "WANDB_MODE": "offline", "WANDB_API_KEY": VALUE, "EDITOR": "vi"}
    home = str(lab.user.home)
    later = dict.fromkeys(("HF_HOME", "NLTK_DATA", "TRITON_CACHE_DIR", "CUDA_HOME"), home) | {"OMP_NUM_THREADS": "3"}

    said = lab.project().build("--", "probe.py", env=shell).stderr
    env = lab.run(env=shell | later).probes()[0]["env"]

    assert "NCCL_DEBUG" not in said and "variables WANDB_MODE: frozen" in said
    assert "variables WANDB_API_KEY: left out; to pass one, use --secret" in said and "EDITOR" not in said
    assert {name: env[name] for name in shell if name in env} == {"WANDB_MODE": "offline", "NCCL_DEBUG": "INFO"}
    assert [env.get(name) for name in later] == [home, home, "/runpack/tmp/node0/cache/triton", None, "3"]


def test_a_program_reads_the_building_shells_variables_as_it_did_on_the_host(lab):
    data = lab.user.write("scratch/rows.bin", "rows").parent
    program = """import datetime, os
print(os.environ.get("BATCH", 8), open(os.environ["DATA_DIR"] + "/rows.bin").read(), len(os.environ["DB_PASSWORD"]))
print(datetime.datetime.fromtimestamp(1700000000), os.environ["USER"], ascii(os.environ["NOTE"]))
"""
    shell = {"BATCH": "64", "DATA_DIR": str(data), "TZ": "Asia/Tokyo", "DB_PASSWORD": VALUE, "NOTE": "${{ a }}\udcff"}
    lab.project("command: main.py", main=program).build(env=shell)
    on_host = lab.user.run("python", "main.py", cwd=lab.root, env=shell).stdout

    assert lab.run(env={"DB_PASSWORD": VALUE, "BATCH": "1"}).log == on_host
    assert on_host.startswith("64 rows") and "07:13:20" in on_host
    assert VALUE.encode() not in lab.bundle.read_bytes()


def _read(path):
    try:
        return path.read_bytes()
    except OSError:
        return b""
