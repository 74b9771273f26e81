"""What `runpack import` makes of each idiom."""


def test_an_existing_recipe_is_replaced_only_when_asked(user):
    user.write("job.slurm", "#SBATCH -A lab\nmodule load x\npython t.py $1 $DATA\necho done\n")
    recipe = user.write("runpack.yaml", "mine")
    assert "--force" in user.runpack("import", "job.slurm", check=False).stderr
    assert recipe.read_text() == "mine"
    assert user.runpack("import", "job.slurm", "-o", "job.slurm", "--force", check=False).returncode == 2

    done = user.runpack("import", "job.slurm", "--force", "--", "--help")
    assert "command: python t.py --help ${{ data }}" in recipe.read_text()
    assert all(part in done.stdout for part in ("Taken:", "params.data", "runpack.site.yaml"))
    assert "job.slurm:3: error: a failure exits 0" in done.stderr
    assert "params.data: has no value" in user.runpack("build", check=False).stderr
