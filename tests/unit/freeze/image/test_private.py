"""An environment's secrets are in no layer, and its packages keep working."""

import pytest

from runpack.freeze.image.host.settings import without_secrets

CANARY = "canary-7Qx91"


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("bin/activate", "export A=1 KAGGLE_KEY='x\n{}' B=2"),
        ("bin/activate", 'export "DB_PASSWORD=x {}"'),
        ("bin/activate", ': "${{HF_TOKEN:={}}}"'),
        ("bin/activate", 'p={}\nexport DB_PASSWORD="$p"'),
        ("bin/activate", "# was: OLD_TOKEN={}"),
        ("bin/activate.csh", "setenv KAGGLE_KEY {}"),
        ("bin/activate.fish", "set -gx KAGGLE_KEY {}"),
        ("bin/Activate.ps1", '$env:KAGGLE_KEY = "{}"'),
        ("bin/activate_this.py", 'os.environ["KAGGLE_KEY"] = "{}"'),
        ("lib/python3/site-packages/sitecustomize.py", "os.environ.setdefault('HF_TOKEN', '{}')"),
        ("conda-meta/history", "# cmd: conda install -c https://conda.invalid/t/{}/lab x"),
        (".condarc", "anaconda_token: {}"),
        ("uv.toml", 'publish-password = "{}"'),
    ],
)
def test_a_secret_is_removed_however_it_is_set(file, text):
    assert CANARY not in without_secrets(f"/env/{file}", text.format(CANARY), {})[0]
