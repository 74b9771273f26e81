"""Commands refuse a secret or withhold it."""

import json

from tests.support.direct import recorded, run_project
from tests.system.running.test_going_on import execute
from tests.system.running.test_secrets import VALUE


def test_a_secret_in_the_variables_of_a_step_stops_the_build(lab):
    lab.project(f"steps:\n- name: a\n  command: probe.py\n  env:\n    COMET_API_KEY: {VALUE}")

    assert "runpack.yaml:5: steps.0.env.COMET_API_KEY" in lab.build(check=False).stderr


def test_a_runs_secrets_are_neither_shown_nor_dropped(lab):
    user, key, token = lab.user, "s3cr3t-0123456789", "hf_" + "aBcDeFgHiJ" * 3 + "kLmN"
    lab.project("command: sh -c 'echo 1 >$RUNPACK_OUTPUT/w'\nparams: {api_key: ''}")
    plain = lab.build_and_run()
    run = lab.run("--set", f"api_key={key}", "--note", f"with {token}", "--env", f"MY_TOKEN={key[::-1]}")

    for words in (["ls"], ["ls", "--json"], ["status", run.folder], ["diff", plain.folder, run.folder]):
        shown = user.runpack(*words, cwd=lab.root, check=False).stdout
        assert "api_key" in shown and key not in shown and token not in shown, words
        assert words[0] != "status" or "with __withheld__" in shown
    assert "MY_TOKEN is not set" in execute(lab, run.folder, "--", "true", check=False).result.stderr
    export = ("export", run.folder, "-o", "paper.tar", "--with-results")
    assert "cannot be searched for the secret MY_TOKEN" in user.runpack(*export, check=False).stderr
    user.runpack(*export, env={"MY_TOKEN": key[::-1]})
    assert token.encode() not in (user.dir / "paper.tar").read_bytes()


def test_a_credential_in_the_code_or_the_recipe_stops_the_build_until_allowed(lab):
    token = "hf_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3h"
    lab.project(main=f"import os\nTOKEN = '{token}'\n")

    in_code = lab.build("--", "main.py", check=False)
    in_recipe = lab.build("--env", f"SERVICE_TOKEN={VALUE}", "--", "probe.py", check=False)

    assert in_code.returncode == in_recipe.returncode == 2
    assert "main.py:2" in in_code.stderr and "--allow-secrets" in in_code.stderr and token not in in_code.stderr
    assert "--secret SERVICE_TOKEN" in in_recipe.stderr and VALUE not in in_recipe.stderr
    assert not lab.bundle.exists()
    lab.build("--allow-secrets", "--", "main.py")


def test_a_run_from_before_there_was_masking_does_not_claim_it_after_a_resume(lab):
    run = run_project(lab.project("command: 'false'\nsecrets: [MY_KEY]"), env={"MY_KEY": VALUE}, check=False)
    record = recorded(run)
    assert record.pop("masks_secrets")
    (run.folder / "run.json").write_text(json.dumps(record))

    lab.user.runpack("resume", run.folder, env={"MY_KEY": VALUE}, check=False)

    assert len(recorded(run)["attempts"]) == 2 and not recorded(run)["masks_secrets"]
