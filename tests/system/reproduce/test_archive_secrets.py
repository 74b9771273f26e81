"""An archive holds no secret, and its reproduction asks for those that it needs."""

import json
import tarfile
from pathlib import Path

HUB_TOKEN = "hf_" + "CANARYa1b2c3d4e5f6g7h8i9j0k1l2m3n4"
JOB = f"""\
import json, os, sys
print(sys.argv, json.dumps(dict(os.environ)))
print(*sys.argv[1:], os.environ.get("MLFLOW_TRACKING_PASSWORD"), sep="\\n", file=sys.stderr)
print("hf_" + "canary".upper() + {HUB_TOKEN[9:]!r}, "client_secret: %s-read-from-1-file" % "canary".upper())
print("next token: beautiful, max_tokens=4096")
assert "withheld" not in str(sys.argv) + str(os.environ)
open(os.environ["RUNPACK_OUTPUT"] + "/result", "w").write(str(len(sys.argv)))
sys.exit("FAIL" in os.environ)
"""
RECIPE = """\
command: job.py ${{ db_password }} ${{ options }} ${{ max_tokens }} ${{ store }}
params: {db_password: '', options: {}, max_tokens: 1}
sweep: {store: [a]}
"""


def members(file):
    with tarfile.open(file) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def test_no_canary_from_the_site_the_flags_or_the_logs_is_in_an_archive(lab):
    lab.build({"job.py": JOB, "runpack.yaml": RECIPE}, "--thin")
    site = lab.user.write("site.yaml", "env: {MLFLOW_TRACKING_PASSWORD: CANARY-site, NCCL_DEBUG: WARN}")
    flags = [
        *("--set", "db_password=CANARY \"é' set", "--set", "options={db: [{password: CANARY-deep}], key: loss}"),
        *("--set", "store=s3://me:CANARY-point@localhost/x"),
        *("--env", "DATABASE=postgres://me:" + "CANARY%40url@db/x"),
    ]
    arguments = ["--", "--api-key", "CANARY-word", "--pad_token", "<pad>", "--password=CANARY1"]
    more = ["--site", site, "--set", "max_tokens=123456789", "--sbatch=--comment=token=CANARY-sbatch"]
    run = lab.run(*more, *flags, *arguments)["id"] + ".0"
    failed = lab.ask("run", lab.bundle, "--env", "FAIL=1", *more, *flags, *arguments, code=1)["id"] + ".0"
    site.write_text("env: {MLFLOW_TRACKING_PASSWORD: rotated-since}")

    for name in (failed, run):
        notes = lab.user.runpack("export", name, "-o", "paper.tar", "--force").stderr
        held = members(lab.dir / "paper.tar")
        assert [name for name, content in held.items() if b"CANARY" in content] == []
        assert b"next token: beautiful, max_tokens=4096" in held["run/logs/job.log"]
    record = json.loads(held["run/run.json"])
    assert set(record["withheld"]) == {
        *("--set db_password", "--set options", "--set store", "--env DATABASE", "-- --api-key", "-- --password"),
        *("site env MLFLOW_TRACKING_PASSWORD", "--sbatch --comment"),
    }
    assert all(name in notes for name in record["withheld"])
    assert (record["params"]["max_tokens"], record["params"]["options"]["key"]) == (123456789, "loss")

    refusal = lab.refusal("reproduce", "paper.tar")
    assert "--set db_password=SECRET" in refusal and "-- --api-key SECRET --password=SECRET" in refusal
    flags = [*flags, "--ignore", "log-text"]  # the program prints its secrets, and these are others
    result = lab.ask("reproduce", "paper.tar", "--site", site, *flags, "--", "--password", "mine1", "--api-key=mine2")
    assert result["verdict"] == "identical" and "CANARY" not in str(result["drift"])


def test_logs_that_may_hold_a_rotated_secret_and_private_inputs_stay_out(lab):
    lab.user.env["SERVICE"] = "CANARY-of-last-week"
    lab.build_training("--thin", "--secret", "SERVICE")
    lab.user.write("data/c.txt", "7")
    folder = Path(lab.run()["folder"])
    record = json.loads((folder / "run.json").read_text())
    record["masks_secrets"] = False
    for binding in record["bindings"]:
        binding["private"] = True
    (folder / "run.json").write_text(json.dumps(record))
    (folder / "logs/job.log").write_text("CANARY-of-last-week")

    done = lab.user.runpack("export", folder, "-o", "paper.tar", env={"SERVICE": "that-of-this-week"})

    held = members(lab.dir / "paper.tar")
    assert "the logs" in done.stderr and not any(b"CANARY" in content for content in held.values())
    listing = record["inputs"]["data"]["fingerprint"]["listing"]["sha256"]
    assert f"blobs/sha256/{listing}" not in held and listing.encode() not in held["run/run.json"]
