"""Projects on Hydra, Transformers and wandb run with no recipe and no change."""

import json
import struct

import pytest

from tests.support.training import assert_no_warning, build, cache_revision, printed, record_of, run


@pytest.fixture
def researcher(slurm_user, train_venv):
    slurm_user.activate(train_venv)
    return slurm_user


HYDRA = {
    ".gitignore": "/data/\n/outputs/\n/conf/local/\nwandb/\n",
    "conf/config.yaml": "defaults: [_self_, optional local: default]\nnumbers: data/numbers.txt\nscale: 1\nshift: 0\n",
    "train.py": """
import pathlib, hydra, wandb
from hydra.core.hydra_config import HydraConfig

@hydra.main(config_path="conf", config_name="config", version_base=None)
def main(config):
    total = sum(map(int, pathlib.Path(config.numbers).read_text().split()))
    pathlib.Path(HydraConfig.get().runtime.output_dir, "result").write_text(str(total * config.scale + config.shift))
    with wandb.init(project="everyday") as run:
        run.log({"a_logged_loss": 0.5})
        print(f"offline={run.offline}")

main()
""",
}


def test_hydra_and_wandb_get_ignored_data_and_a_local_config_and_leave_their_old_outputs_alone(researcher):
    project = researcher.project(HYDRA)
    researcher.write(project / "data/numbers.txt", "1 2")
    researcher.write(project / "outputs/earlier/run/result", "old")
    researcher.write(project / "wandb/offline-run-earlier/run-earlier.wandb", "old")
    researcher.env |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    local = researcher.write(project / "conf/local/default.yaml", "# @package _global_\nscale: 10\n")
    build(researcher, project, "--", "python", "train.py")

    researcher.write(local, "# @package _global_\nscale: 1000\n")  # frozen, so too late
    researcher.write(project / "data/numbers.txt", "1 2 3")  # read in place
    folder = run(researcher, project, "--", "shift=4")

    assert_no_warning(researcher, folder)
    assert [file.read_text() for file in folder.glob("work/*/outputs/2*/*/result")] == ["64"]
    assert [file.read_text() for file in project.glob("outputs/*/*/result")] == ["old"]
    assert printed(folder, "offline") == [{"offline": "True"}]
    (history,) = folder.glob("work/*/wandb/offline-run-2*/*.wandb")
    assert b"a_logged_loss" in history.read_bytes()
    assert [path.name for path in (project / "wandb").iterdir()] == ["offline-run-earlier"]


LOAD_MODEL = """
import os, pathlib, sys, huggingface_hub, transformers
model = transformers.AutoModel.from_pretrained("tests/tiny")
tokens = [*pathlib.Path.home().rglob("*token*"), *filter(os.path.exists, [TOKEN_FILE])]
print(f"weight={model.wte.weight[0, 0]:g} token={huggingface_hub.get_token()} token_files={len(tokens)}")
for repository, revision, name in (argument.split(":") for argument in sys.argv[1:]):
    open(huggingface_hub.hf_hub_download(repository, name, revision=revision, local_files_only=True)).close()
"""


def tiny_model(weight):
    """The files of a GPT-2 with no layers, whose embedding is filled with one number."""
    config = {"model_type": "gpt2", "n_layer": 0, "n_embd": 2, "n_head": 1, "vocab_size": 2, "n_positions": 2}
    header = json.dumps({"wte.weight": {"dtype": "F32", "shape": [2, 2], "data_offsets": [0, 16]}}).encode()
    weights = struct.pack("<Q", len(header)) + header + struct.pack("<4f", *[weight] * 4)
    return {"config.json": json.dumps(config).encode(), "model.safetensors": weights}


def cache_revisions_that_share_files(user):
    """Returns one revision of each of two repositories."""
    hub = user.home / ".cache/huggingface/hub"
    _, tuned = (cache_revision(user, "tests/tuned", tiny_model(weight)) for weight in (1, 2))
    # Newer clients keep large files in one store for all repositories.
    blob = (hub / f"models--tests--tuned/snapshots/{tuned}/model.safetensors").resolve()
    user.write(hub / "blobs/ab" / blob.name, blob.read_bytes())
    user.run("ln", "-sf", f"../../blobs/ab/{blob.name}", blob)
    twin, _ = (cache_revision(user, "tests/twins", {"config.json": b"1", "README": text}) for text in (b"a", b"b"))
    cache_revision(user, "tests/twins", {"config.json": b"2"}, ref="main")
    return tuned, twin


def test_a_model_loads_offline_without_the_token_and_each_revision_is_recorded_whether_named_or_pinned(researcher):
    cache_revision(researcher, "tests/tiny", tiny_model(1), ref="earlier")
    current = cache_revision(researcher, "tests/tiny", tiny_model(2), ref="main")
    cache_revision(researcher, "tests/unused", tiny_model(3), ref="main")
    tuned, twin = cache_revisions_that_share_files(researcher)
    pinned = [f"tests/tuned:{tuned}:{name}" for name in tiny_model(2)] + [f"tests/twins:{twin}:config.json"]
    token = researcher.write(researcher.home / ".cache/huggingface/token", "only-for-the-login-node")
    program = LOAD_MODEL.replace("TOKEN_FILE", repr(str(token)))
    project = researcher.project({"load.py": program})
    researcher.env["HF_HUB_OFFLINE"] = "1"
    build(researcher, project, "--", "python", "load.py")
    folder = run(researcher, project, "--isolated", "--", *pinned)

    assert printed(folder, "weight") == [{"weight": "2", "token": "None", "token_files": "0"}]
    assert record_of(folder)["hub_revisions"] == {
        "tests/tiny": [current],
        "tests/tuned": [tuned],
        "tests/twins": [twin],
    }
