"""Credentials stop a build wherever they lie, and look-alikes do not."""

import string

import pytest

from runpack.base.errors import RunpackError
from runpack.base.files import CHUNK
from runpack.credentials.names import looks_secret, strip_credentials
from runpack.credentials.scanner import Scanner
from tests.support.trees import PRIVATE_KEY, TOKEN, commit, gibberish, git, push, repository, write

HEX = gibberish(40, "0123456789abcdef")


def findings_in(text, **declared):
    scanner = Scanner(declared)
    scanner.scan("file", text.encode())
    return [(finding.line, finding.kind) for finding in scanner.findings]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (f'login("{TOKEN}")', "a Hugging Face token"),
        (f"https://ghp_{gibberish(36)}@github.com/lab/x", "a GitHub token"),
        (f"github_pat_{gibberish(22)}_{gibberish(59)}", "a fine-grained GitHub token"),
        (f"token: glpat-{gibberish(20)}", "a GitLab token"),
        (f"key=AKIA{gibberish(16, string.ascii_uppercase)}", "an AWS access key"),
        (f"?key=AIza{gibberish(35)}", "a Google API key"),
        (f"'sk-ant-api03-{gibberish(93)}'", "an OpenAI or Anthropic key"),
        (f"xoxb-1234567890-{gibberish(24)}", "a Slack token"),
        (f"password = pypi-AgE{gibberish(80)}", "a PyPI token"),
        (f'os.environ["WANDB_API_KEY"] = "{HEX}"', "a Weights & Biases key"),
        (f'wandb.login(key="{HEX}")', "a Weights & Biases login"),
        (PRIVATE_KEY, "a private key"),
        (PRIVATE_KEY.replace("\n", "\\n"), "a private key"),
        (f"index-url = https://me:{gibberish(12)}@packages.lab.test/simple", "a password in a URL"),
    ],
)
def test_a_credential_is_found_with_its_line(text, kind):
    assert findings_in(f"one\r\ntwo\r\n{text}\r\n") == [(3, kind)]


@pytest.mark.parametrize(
    "text",
    [
        "hf_" + "x" * 34,
        "AKIA" + "IOSFODNN7EXAMPLE",
        "hf_hub_download_with_a_rather_long_name_indeed(repo)",
        "def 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():",
        f"commit = {HEX}",
        "github://org:repo@sha/catalog.yml https://jo:a%20secret@lab.test",
        f"{gibberish(60)}AKIA{gibberish(16, string.ascii_uppercase)}{gibberish(60)}",
        'if line == "-----BEGIN RSA PRIVATE KEY-----":',
        "https://user:password@proxy.lab.test https://oauth2:${TOKEN}@lab.test https://me:%s@lab.test",
        "postgres://postgres:postgres@db ssh://git@lab.test:22/x http://lab.test:8080/@me",
        "https://me:YOUR_TOKEN@lab.test https://me:<token>@lab.test redis://:s3cr3t@localhost",
    ],
)
def test_a_look_alike_does_not_stop_a_build(text):
    assert findings_in(text) == []


def test_a_declared_value_is_found_whatever_it_looks_like():
    found = findings_in("true\nx = 'correct horse'", PHRASE="correct horse\n", FLAG="true", UNSET="")
    assert found == [(2, "the value of PHRASE")]


def test_a_token_on_the_seam_of_a_large_file_is_found_once(tmp_path):
    write(tmp_path, {"big": "\n" * (CHUNK - 10) + f"{TOKEN}\n{TOKEN}" + "\n" * CHUNK})
    scanner = Scanner({})
    scanner.scan_file(tmp_path / "big")
    assert [finding.line for finding in scanner.findings] == [CHUNK - 9, CHUNK - 8]


@pytest.mark.usefixtures("settled_files")
def test_every_place_that_reaches_the_bundle_is_searched_on_every_build(freeze, project):
    repository(project, {"pushed and gone": TOKEN})
    commit(project, {"pushed and gone": ""})
    push(project)
    commit(project, {"undone": f"\n{TOKEN}"})
    head = commit(project, {"undone": "", "edited": f"a {TOKEN}", "plain": f"b {TOKEN}"}, f"use {TOKEN}")
    write(project, {"staged": f"c {TOKEN}"})
    git(project, "add", "staged")
    write(project, {"staged": "", "edited": "", "untracked": TOKEN})
    for _ in range(2):
        freeze(project)
        with pytest.raises(RunpackError, match="--allow-secrets") as error:
            freeze.scanner.raise_if_found()
        assert set(error.value.message.splitlines()[1:]) == {
            f"  {project}/plain:1: a Hugging Face token",
            f"  {project}/untracked:1: a Hugging Face token",
            f"  {project}/edited:1: a Hugging Face token, as committed in git",
            f"  {project}/undone:2: a Hugging Face token, as committed in git",
            f"  {project}/staged:1: a Hugging Face token, as staged in git",
            f"  {project} (commit {head[:12]}):6: a Hugging Face token",
        }
    assert not any(TOKEN.encode() in memo.read_bytes() for memo in freeze.store.root.glob("cache/*/*"))


@pytest.mark.usefixtures("settled_files")
def test_a_newly_declared_secret_is_found_in_unchanged_code(freeze, project):
    repository(project, {"a.py": "correct horse", "b.py": "\ncorrect horse"})
    (project / "b.py").unlink()
    freeze(project)
    freeze.scanner.raise_if_found()
    freeze(project, secrets={"PHRASE": "correct horse"})
    assert [label for label, _, _ in freeze.scanner.findings] == [f"{project}/a.py", f"{project}/b.py"]


@pytest.mark.parametrize(
    ("url", "stripped"),
    [
        ("https://me:p@ss@example.com/x.git", "https://example.com/x.git"),
        ("https://me:a/b@example.com/x.git", "https://example.com/x.git"),
        ("git+https://token@example.com/x@v1#egg=x", "git+https://example.com/x@v1#egg=x"),
        ("https://example.com:8443/x@v1", "https://example.com:8443/x@v1"),
        ("https://example.com/x.whl?token=abc#sha256=0", "https://example.com/x.whl#sha256=0"),
        ("ssh://git:pw@example.com:22/x", "ssh://git@example.com:22/x"),
        ("git@example.com:lab/x.git", "git@example.com:lab/x.git"),
        ("file:///srv/a@b/x", "file:///srv/a@b/x"),
    ],
)
def test_a_url_loses_its_credentials_and_nothing_else(url, stripped):
    assert strip_credentials(url) == stripped


def test_secret_variables_are_told_from_settings():
    secrets = ["HF_TOKEN", "WANDB_API_KEY", "AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID", "PGPASSWORD"]
    settings = ["TOKENIZERS_PARALLELISM", "MAX_TOKENS", "HF_TOKEN_PATH", "EOS_TOKEN", "PWD", "SORT_KEY"]
    assert list(filter(looks_secret, secrets + settings)) == secrets
