"""Which variables of the building shell a bundle keeps."""

import pytest

from runpack.freeze.variables import with_shell
from runpack.recipe import template
from tests.support.planning import load


@pytest.fixture
def recipe(tmp_path):
    return load(tmp_path, "command: a.py\nenv: {SEED: '1'}")


@pytest.mark.parametrize(
    "text", ["os.getenv('BATCH', 8)", 'environ["BATCH"]', "--batch $BATCH", "${BATCH:-8}", "b: ${oc.env:BATCH,8}"]
)
def test_a_variable_that_the_code_names_is_frozen(recipe, text):
    shell = {"BATCH": "64", "BAT": "1", "UNRELATED": "x", "SEED": "2"}

    assert with_shell(recipe, shell, [text.encode(), b"UNRELATED = 1; 'SEED'"]).env == {"BATCH": "64", "SEED": "1"}


def test_settings_of_libraries_are_frozen_and_what_describes_a_machine_or_a_login_never_is(recipe):
    kept = {"WANDB_MODE": "offline", "PYTHONHASHSEED": "0", "TZ": "Asia/Tokyo", "CUBLAS_WORKSPACE_CONFIG": ":16:8"}
    others = {"HF_HOME": "/scratch/hf", "JAVA_HOME": "/usr/lib/jvm/17", "https_proxy": "http://proxy:80"}
    others |= {"PIP_FIND_LINKS": "/opt/packages", "HF_ENDPOINT": "http://mirror"}
    others |= dict.fromkeys("RANK SLURM_JOB_ID CUDA_VISIBLE_DEVICES NCCL_DEBUG HOME USER MASTER_PORT".split(), "1")

    assert with_shell(recipe, kept | others, [repr(list(others)).encode()]).env == kept | recipe.env


def test_a_secret_goes_by_name_and_only_if_the_code_names_it(recipe):
    url = "postgres://me:" + "s3cr3t-v4lue@db/x"
    named = {"DB_PW": "hunter22", "DATABASE": url, "SERVICE": "9f8a7c6d5e4b3a2f1e0d"}

    frozen = with_shell(recipe, named | {"WANDB_API_KEY": "0123abcd" * 5}, [repr(list(named)).encode()])

    assert (frozen.env, set(frozen.secrets)) == (recipe.env, set(named))


@pytest.mark.parametrize("text", ['environ[f"MY_APP_{field}"]', "env_prefix='MY_APP_'"])
def test_a_named_prefix_freezes_its_variables_but_passes_no_secret(recipe, text):
    shell = {"MY_APP_LR": "0.1", "MY_APP_PASSWORD": "hunter22", "MY_OTHER": "x"}

    frozen = with_shell(recipe, shell, [text.encode()])

    assert (frozen.env, frozen.secrets) == (recipe.env | {"MY_APP_LR": "0.1"}, ())


def test_a_value_stays_text(recipe):
    value = "${{ nodes }} '${{'\n$HOME"

    assert template.render(with_shell(recipe, {"NOTE": value}, [b"$NOTE"]).env["NOTE"], {}) == value
