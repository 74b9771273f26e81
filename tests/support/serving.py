"""A project with a server beside its trainers."""

import json

from runpack.runs.folder import RunFolder
from runpack.runs.logs import LogSelection
from tests.stack import wait_for
from tests.support.jobs import PROGRAMS, processes_of

FILES = {"serve": (PROGRAMS / "reward_server.py").read_text(), "ask": (PROGRAMS / "reward_client.py").read_text()}
ADDRESS = "${{ steps.reward.host }}:${{ steps.reward.port }}"


def recipe(serve="", ready='{port: "${{ port }}"}', nodes=1, launcher="srun", more=""):
    return f"""
steps:
  - name: reward
    command: python serve.py ${{{{ port }}}} {serve}
    background: true
    ready: {ready}
    nodes: {nodes}
  - name: train
    command: python ask.py {ADDRESS} ${{{{ nodes }}}} ${{{{ world_size }}}}
    launcher: {launcher}
{more}
"""


def project(lab, *arguments, **options):
    return lab.project(recipe(*arguments, **options), **FILES)


def answers(run, step="train"):
    return [json.loads(file.read_text()) for file in sorted((run.folder / "output").glob(f"{step}-*.json"))]


def server_log(run, step="reward"):
    return b"".join(LogSelection(RunFolder(run.folder), None, step).news()).decode()


def assert_nothing_is_left(run):
    wait_for(lambda: not processes_of(run.folder), 30, "the job's processes to end")
