"""What `runpack sbatch` refuses before it freezes anything, and what a bundle's script cannot ask for."""

import pytest
from pydantic import ValidationError

from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.freeze.sbatch import sbatch
from runpack.recipe.launch_script import LaunchScript


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["nothing.slurm"], "there is no script at"),
        (["--time"], "--time has no value"),
        (["-t", "soon", "job.slurm"], "is not a time limit"),
        (["-Y", "job.slurm"], "-Y is not an option"),
        (["--array=3-", "job.slurm"], "not a list"),
        (["--chdir=none", "job.slurm"], "is not a folder"),
        (["--wrap=true", "job.slurm"], "--wrap takes no script"),
        (["--container-image=a.sqsh", "job.slurm"], "runpack import"),
    ],
)
def test_a_mistake_is_refused(tmp_path, monkeypatch, words, message):
    (tmp_path / "job.slurm").write_text("#!/bin/bash\ntrue\n")
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "RUNPACK_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("PATH", str(tmp_path / "no-slurm"))

    with pytest.raises(RunpackError) as refusal:
        sbatch(["--dry-run", *words], lambda _is_verbose: Reporter())

    assert message in f"{refusal.value.message} {refusal.value.hint}"


@pytest.mark.parametrize("options", [{"bbf": "hook.sh"}, {"wrap": "true"}, {"outp": "ran"}, {"time": "1\n./hook.sh"}])
def test_a_frozen_header_cannot_name_the_host(options):
    script = {"path": None, "text": "true", "submit_folder": "/project", "environment": "/venv"}
    LaunchScript(**script, options={"time": "1"})

    with pytest.raises(ValidationError):
        LaunchScript(**script, options=options)
