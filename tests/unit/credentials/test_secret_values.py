"""An archive holds no secret, and its reproduction asks for those that it needs."""

import tracemalloc

import pytest

from runpack.base.errors import RunpackError
from runpack.credentials import recipe_secrets, secret_values
from runpack.reproduction import redaction
from runpack.reproduction.withheld import MARK, put_back
from runpack.runs.record import Flags
from tests.support.planning import load

HUB_TOKEN = "hf_" + "CANARYa1b2c3d4e5f6g7h8i9j0k1l2m3n4"


def found(*words):
    return {secret.value for secret in secret_values.in_words(words)}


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


@pytest.mark.parametrize(
    "name", "AZURE_STORAGE_KEY S3_KEY DB_PWD HF_TOKEN_WRITE WANDB_API_KEY_2 --hf_key --hftoken --api-keys".split()
)
def test_a_secret_is_known_under_the_names_that_people_give_it(name):
    assert found(f"{name}=s3cr3t-v4lue-x7") == {"s3cr3t-v4lue-x7"}


@pytest.mark.parametrize(
    "line",
    [
        "  hf_token ....................... s3cr3t-v4lue",
        "hf_token      : s3cr3t-v4lue",
        "| hf_token | s3cr3t-v4lue |",
        "\x1b[36mhf_token\x1b[0m=\x1b[35ms3cr3t-v4lue\x1b[0m",
        "{'hf_token': b's3cr3t-v4lue'}",
    ],
)
def test_a_secret_is_known_in_the_settings_that_a_program_prints(line):
    assert {secret.value for secret in secret_values.in_text(line)} == {"s3cr3t-v4lue"}


def test_a_word_of_a_vocabulary_is_no_secret():
    line = "--placeholder_token my_cat_toy --initializer_token painting --pool_token last --compiler-pass constant_fold"
    assert not found(*line.split())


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
