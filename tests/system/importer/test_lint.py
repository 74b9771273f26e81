"""`runpack lint`."""

import json


def test_errors_exit_1_and_json_has_the_line_the_effect_and_the_fix(user):
    user.write("bad.slurm", "srun python t.py | tee log\n")
    user.write("good.slurm", "MASTER_PORT=1234 srun python t.py\n")
    done = user.runpack("lint", "bad.slurm", "--json", check=False)
    (finding,) = json.loads(done.stdout)["findings"]
    assert (done.returncode, finding["line"]) == (1, 1)
    assert "COMPLETED" in finding["effect"] and "pipefail" in finding["fix"]
    assert "0 errors, 1 warning" in user.runpack("lint", "good.slurm").stdout
