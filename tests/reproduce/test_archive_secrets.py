"""An archive holds no secret, and its reproduction asks for those that it needs."""

import json
import tarfile
import tracemalloc
from pathlib import Path

import pytest

from runpack.base.errors import RunpackError
from runpack.credentials import recipe_secrets, secret_values
from runpack.reproduction import redaction
from runpack.reproduction.withheld import MARK, put_back
from runpack.runs.record import Flags
from tests.planning.support import load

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


def found(*words):
    return {secret.value for secret in secret_values.in_words(words)}


def test_no_canary_from_the_site_the_flags_or_the_logs_is_in_an_archive(lab):
    lab.build({"job.py": JOB, "runpack.yaml": RECIPE}, "--thin")
    site = lab.user.write("site.yaml", "env: {MLFLOW_TRACKING_PASSWORD: CANARY-site, NCCL_DEBUG: WARN}")
    flags = [
        *("--set", "db_password=CANARY \"é' set", "--set", "options={db: [{password: CANARY-deep}], key: loss}"),
        *("--set", "store=s3://me:CANARY-point@localhost/x", "--env", "DATABASE=postgres://me:CANARY%40url@db/x"),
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


@pytest.mark.parametrize(
    "words",
    [
        ("--hub-token", "s3cr3t-v4lue"),
        ("+db.password=s3cr3t-v4lue",),
        ("--apiKey=s3cr3t-v4lue",),
        ('{"auth": {"api_key": "s3cr3t-v4lue"}}',),
        ("bash", "-c", "python a.py --api-key s3cr3t-v4lue --lr 1"),
        ("--header", "Authorization: Bearer s3cr3t-v4lue"),
        ("https://host/x?a=1&access_token=s3cr3t-v4lue&b=2",),
        ("redis://:s3cr3t-v4lue@host:6379",),
    ],
)
def test_a_secret_is_known_by_its_name_or_its_place(words):
    assert found(*words) == {"s3cr3t-v4lue"}


def test_ordinary_settings_are_no_secrets():
    line = "--max_tokens 100000000 --tokenizer meta/llama-3 --pad_token endoftext key=loss --use_auth_token true"
    line += " --image_token <image> --credentials /etc/creds --n_token 50257 --api-key $API_KEY http://host:80/a@b"
    assert found(*line.split()) == found(line) == set()


@pytest.mark.parametrize(
    "recipe",
    [
        "command: a.py --api-key X1",
        "command: a.py\nparams: {db_password: hunter2}",
        "command: a.py\nsweep: {db: [{password: correct horse}]}",
        "command: a.py\nconfigs: {a.json: {hub: {token: 0a1b2c3d4e}}}",
    ],
)
def test_a_secret_in_the_recipe_stops_the_build(tmp_path, recipe):
    with pytest.raises(RunpackError, match="looks like a secret"):
        recipe_secrets.refuse(load(tmp_path, recipe), lambda *location: str(location))


def test_a_param_that_waits_for_a_secret_does_not_stop_the_build(tmp_path):
    recipe = "command: a.py --api-key ${{ api_key }} --password=${{ api_key }}\nparams: {api_key: EMPTY, pass: 2}"
    assert not list(recipe_secrets.found_in(load(tmp_path, recipe)))


def test_values_go_back_to_their_places_and_other_arguments_follow():
    old = Flags(arguments=(f"db://me:{MARK}@host", f"db.password={MARK}", "last"), env={"URL": f"a://b:{MARK}@c"})
    asked = Flags(arguments=("--lr", "1", "db.password=two", "db://you:one@host"))
    filled, rest = put_back(old, asked, {"URL": "mine"})
    assert filled.arguments + rest.arguments == ("db://you:one@host", "db.password=two", "last", "--lr", "1")
    assert filled.env == {"URL": "mine"}


def test_a_secret_is_taken_out_wherever_a_stream_is_cut():
    text, redactor = b"a s3cr3t-v4lue b s3cr3t-v4lue", redaction.Redactor(["s3cr3t-v4lue"])
    for cut in range(len(text)):
        assert b"".join(redactor.stream([text[:cut], text[cut:]])).decode() == f"a {MARK} b {MARK}"


def test_a_log_of_one_long_line_is_cleaned_in_little_memory(tmp_path):
    log, copy = tmp_path / "job.log", tmp_path / "copy"
    log.write_bytes(b"#" * (30 * 2**20 - 20) + f" {HUB_TOKEN} ".encode())
    tracemalloc.start()
    with copy.open("wb") as stream:
        redaction.copy_log(log, stream, redaction.Redactor(redaction.in_logs([log])))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000_000 and copy.read_bytes().endswith(f"# {MARK} ".encode())
