"""Which nodes steps get, what they are told of each other, and which recipes are refused."""

import json

import pytest

from runpack.agent.service import Readiness
from runpack.base.errors import RunpackError
from runpack.job.plan.script import job_script
from runpack.schedulers.scheduler import Capacity
from tests.support.jobs import header
from tests.support.planning import load, plan

SERVER = 'name: reward, command: "serve.py ${{ port }}", background: true'
TRAINER = 'name: train, command: "torchrun train.py ${{ steps.reward.host }}:${{ steps.reward.port }}"'


def steps(*entries, top=""):
    return f"{top}\nsteps:\n" + "".join(f"  - {{{entry}}}\n" for entry in entries)


def places(planned):
    groups = [step.group for step in planned.steps]
    return planned.request.shape.nodes, *(list(range(g.first_node, g.first_node + g.nodes)) for g in groups)


@pytest.mark.parametrize(
    ("server", "trainer", "options", "expected"),
    [
        (1, 3, {}, (4, [3], [0, 1, 2])),
        (1, 3, {"nodes": 3}, (3, [2], [0, 1, 2])),
        (1, "", {}, (2, [1], [0])),
        (1, "", {"nodes": 5}, (5, [4], [0, 1, 2, 3])),
        (1, "", {"nodes": 1}, (1, [0], [0])),
        ("", "", {}, (1, [0], [0])),
        ("", "", {"nodes": 2}, (2, [0], [0, 1])),
        (1, 3, {"step": "train"}, (4, [3], [0, 1, 2])),
        (1, 3, {"launcher": "single"}, (2, [1], [0])),
        (1, "", {"executor": "allocation", "capacity": Capacity(3)}, (3, [2], [0, 1])),
        (1, 1, {"executor": "allocation", "capacity": Capacity(1)}, (1, [0], [0])),
        (1, 1, {"executor": "local", "capacity": Capacity(1, 1)}, (1, [0], [0])),
    ],
)
def test_steps_are_apart_where_there_are_enough_nodes(tmp_path, server, trainer, options, expected):
    recipe = load(tmp_path, steps(f"{SERVER}, nodes: {server} ", f"{TRAINER}, nodes: {trainer} "))
    assert places(plan(recipe, **options)) == expected


def test_the_job_asks_for_the_nodes_of_both_steps_and_torchrun_waits_only_for_its_own(tmp_path):
    planned = plan(load(tmp_path, steps(f"{SERVER}, nodes: 1", f"{TRAINER}, nodes: 2")))
    assert "--nodes=3" in header(job_script(planned))
    assert "--nnodes=2" in planned.steps[1].group.launcher


def test_a_template_needs_no_quotes_in_a_step_on_one_line(tmp_path):
    server = "name: reward, command: serve.py --port ${{ port }} ${{ [1, 2] | max }}, background: true"
    bare = load(tmp_path, steps(server + ", ready: {port: ${{ port }}}", TRAINER))
    assert bare.steps[0].command == ("python", "serve.py", "--port", "${{ port }}", "${{ [1, 2] | max }}")
    assert (bare.steps[0].background, bare.steps[0].ready.port) == (True, "${{ port }}")


def test_idle_nodes_are_warned_of_and_too_few_are_refused(tmp_path):
    recipe = load(tmp_path, steps(f"{SERVER}, nodes: 1", f"{TRAINER}, nodes: 3"))
    assert plan(recipe).warnings == []
    assert plan(recipe, nodes=6).warnings == ["the run has 6 nodes, and no step uses 2 of them."]
    with pytest.raises(RunpackError, match='step "train" has 3 nodes, but the run has only 2'):
        plan(recipe, nodes=2)
    with pytest.raises(RunpackError, match="runs in the background"):
        plan(recipe, step="reward")


def test_a_launchers_own_counts_are_those_of_its_step(tmp_path):
    server = f"{SERVER}, nodes: 1"
    by_flag = load(tmp_path, steps(server, "name: train, command: torchrun --nnodes 3 train.py"))
    assert places(plan(by_flag)) == (4, [3], [0, 1, 2])
    trainer = "name: train, command: accelerate launch --num_processes 12 train.py"
    assert load(tmp_path, steps(server, trainer, top="resources: {nodes: 4}")).resources.procs_per_node == 4


def test_the_world_size_is_that_of_the_trainers_wherever_it_is_used(tmp_path):
    top = """
params: {batch: "${{ 48 / world_size }}"}
configs: {ds.json: {world: "${{ world_size }}"}}
resources: {procs_per_node: 2}
"""
    words = "${{ nodes }} ${{ world_size }} ${{ batch }}"
    entries = [
        f'name: prepare, command: "echo {words}"',
        f'name: reward, command: "echo {words}", background: true, nodes: 1',
        f'name: train, command: "torchrun --no_python echo {words}", nodes: 3',
        f'name: tune, command: "torchrun --no_python echo {words}", nodes: 2',
    ]
    planned = plan(load(tmp_path, steps(*entries, top=top)))
    assert [" ".join(step.group.command[1:]) for step in planned.steps] == ["3 6 8", "1 1 8", "3 6 8", "2 4 12"]
    assert json.loads(planned.rendered.configs["ds.json"]) == {"world": 6}
    with pytest.raises(RunpackError, match='step "tune" has another number'):
        plan(load(tmp_path, steps(*entries, top=top).replace('", nodes: 2', ' ${{ config }}/ds.json", nodes: 2')))


def test_arguments_and_launchers_of_the_whole_run_pass_the_server_by(tmp_path):
    recipe = load(tmp_path, steps(SERVER, "name: train, command: train.py", top="launcher: torchrun"))
    server, trainer = (step.group for step in plan(recipe, arguments=["--fast"], launcher="srun").steps)
    assert (server.command[-1], server.traits.distributed) == ("@{steps.reward.port}", False)
    assert (trainer.command[-1], trainer.traits.tasks_are_ranks) == ("--fast", True)


def test_a_server_can_be_switched_off_with_its_address(tmp_path):
    trainer = 'name: train, command: "train.py ${{ steps.reward.port if served }}"'
    recipe = load(tmp_path, steps(f"{SERVER}, when: served", trainer, top="params: {served: true}"))
    assert plan(recipe).steps[-1].group.command[-1] == "@{steps.reward.port}"
    assert [step.group.command for step in plan(recipe, params={"served": "no"}).steps] == [["python", "train.py"]]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([SERVER], "every step has `background`"),
        ([TRAINER, SERVER], "is the last"),
        ([TRAINER, SERVER, "name: end, command: echo"], '"reward", which starts after it'),
        ([SERVER, TRAINER.replace("reward.host", "rewrad.host")], 'steps.rewrad.host }}: there is no step "rewrad"'),
        ([SERVER, TRAINER.replace("reward.host", "reward.url")], "this is not an address"),
        (["name: reward, command: serve.py", TRAINER], "has ended before the next one starts"),
        (["name: reward, command: serve.py, ready: {log: up}", TRAINER], "add `background: true`"),
        (["name: reward, command: serve.py, background: true", TRAINER], "never told which"),
        ([f"{SERVER}, when: false", TRAINER], "which does not run before it"),
        ([f"{SERVER}, ready: {{port: 70000}}", TRAINER], "is not a port"),
        ([f"{SERVER}, ready: {{timeout: 5}}", TRAINER], "give a port, http or log"),
        ([f"{SERVER}, ready: {{log: up, timeout: soon}}", TRAINER], "is not a time"),
        ([f"{SERVER}, ready: {{prot: 80}}", TRAINER], "prot"),
        ([f"{SERVER}, ready: true", TRAINER], "write what to wait for"),
        ([f"{SERVER}, ready: {{http: 'http://localhost/up'}}", TRAINER], "only the path"),
        ([f"{SERVER}, nodes: 2", TRAINER], "starts one process"),
        ([f"{SERVER}, backgrund: true", TRAINER], "backgrund"),
        ([SERVER, 'name: train, command: "train.py ${{ port }}"'], "port is known only in"),
        ([SERVER, 'name: train, command: "train.py ${{ steps.reward.port + 1 }}"'], "known only inside the job"),
        ([SERVER, "name: train, command: torchrun --nnodes 2 train.py, nodes: 3"], "keep one"),
    ],
)
def test_a_recipe_that_cannot_work_is_refused(tmp_path, entries, message):
    with pytest.raises(RunpackError, match=message):
        plan(load(tmp_path, steps(*entries)))


def test_a_step_without_the_keys_is_saved_as_it_was_before_they_existed(tmp_path):
    (saved,) = json.loads(load(tmp_path, "command: train.py").to_json())["steps"]
    assert list(saved) == ["name", "launcher", "launcher_options", "command", "passes_local_rank", "when", "env"]


@pytest.mark.parametrize(
    ("awaited", "too_early", "line"),
    [("[ready]", "loading", "[ready] now"), (r"port \d+$", "port 80 taken", "port 81")],
)
def test_a_log_line_is_a_text_unless_it_is_clearly_a_pattern(tmp_path, awaited, too_early, line):
    recipe = load(tmp_path, steps(f"{SERVER}, ready: {{log: '{awaited}', timeout: 2m}}", TRAINER))
    service = plan(recipe).steps[0].group.service
    readiness = Readiness(service, 1, {})
    readiness.see(f"{too_early}\n".encode())
    assert readiness.lacks() and service.timeout == 120
    readiness.see(f"{line}\n".encode())
    assert not readiness.lacks()
