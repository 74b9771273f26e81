"""The program gets the same from an imported recipe as from its script under real sbatch."""

import json
import re

import pytest

from runpack.importer import header
from tests.support.importing import SCRIPTS
from tests.support.jobs import MODEST
from tests.system.image.builder import Builder


def dumps(output):
    return sorted(re.findall(r"DUMP (\{.*\})", output))


def project_with(user, script):
    files = {"job.slurm": (SCRIPTS / script).read_text(), "dump.py": (SCRIPTS / "dump.py").read_text()}
    return user.project(files | {f"data/{name}/rows.txt": "" for name in ("a/0", "a/1", "b/0")})


def both_ways(user, project, *arguments):
    user.run("sbatch", "--wait", f"--output={user.dir}/direct-%j.log", "job.slurm", *arguments, cwd=project)
    direct = "".join(log.read_text() for log in user.dir.glob("direct-*.log"))
    user.runpack("import", "job.slurm", "--", *arguments, cwd=project)
    flags = MODEST if "gpu" in (project / "job.slurm").read_text() else ()
    user.runpack("run", "--wait", "--run-dir", user.dir / "run", *flags, cwd=project)
    imported = "".join(log.read_text() for log in user.dir.glob("run/**/logs/job.log"))
    return dumps(direct), dumps(imported)


@pytest.mark.parametrize(
    ("script", "arguments", "processes"),
    [
        ("task_per_gpu.slurm", [], 4),
        ("wrapper.slurm", ["llama", "--size", "13", "-f", "--tag=x", "--tag=y"], 2),
        ("grid.slurm", [], 8),
        ("array.slurm", [], 3),
    ],
)
def test_the_program_gets_the_same_arguments_and_variables(slurm_user, tiny_venv, script, arguments, processes):
    slurm_user.activate(tiny_venv)
    direct, imported = both_ways(slurm_user, project_with(slurm_user, script), *arguments)
    assert len(direct) == processes
    assert imported == direct


def test_each_rank_of_torchrun_gets_the_same(slurm_user, train_venv):
    slurm_user.activate(train_venv)
    direct, imported = both_ways(slurm_user, project_with(slurm_user, "torchrun.slurm"))
    assert sorted(json.loads(dump)["variables"]["RANK"] for dump in direct) == ["0", "1", "2", "3"]
    assert imported == direct


def test_a_script_that_starts_a_container_gives_the_same(slurm_user, tiny_venv):
    builder = Builder(slurm_user)
    slurm_user.activate(tiny_venv)
    image = builder.path(builder.freeze().image.base)  # a SIF with the system's Python
    slurm_user.run("cp", image, "python.sif")
    project = project_with(slurm_user, "container.slurm")
    data = slurm_user.write("data/table.json", "[1]").parent
    direct, imported = both_ways(slurm_user, project, slurm_user.dir / "python.sif", data)
    assert len(direct) == 2
    assert imported == direct


def test_header_lines_mean_what_they_mean_to_sbatch(slurm_user):
    text = """#!/bin/bash
#SBATCH --hold -N2 --cpus-per-t 3   # a prefix of a name is enough
#SBATCH -J first

# The later one wins, and a # starts a comment even inside a word.
#SBATCH -J second#third
#SBATCH --comment "a # b"'!'\\#
#SBATCH\t-t\t7
  #SBATCH --time=9
##SBATCH --time=10
true
#SBATCH --time=11
"""
    job = slurm_user.run("sbatch", "--parsable", slurm_user.write("job.slurm", text)).stdout.strip()
    shown = slurm_user.run("squeue", "--noheader", f"--jobs={job}", "--format=%D|%c|%j|%k|%l").stdout.strip()
    options = header.read(text, {}).options
    assert shown == "{nodes}|{cpus-per-task}|{job-name}|{comment}|{time}:00".format(**options)
