"""Recipes as people type them mean what they meant, or get an error with the line and a hint."""

import json
import random

import pytest
import yaml

from runpack.base.errors import RunpackError
from runpack.recipe.words import join_command, split_command
from tests.support.planning import load, plan

CLEAN = """\
name: café
command: |
  train.py --lr ${{ lr }} \\
    --note "two words"
params: {lr: 1e-5}
resources:
  time: 20:00:00
"""


def arguments(folder, text, **flags):
    return plan(load(folder, text), **flags).steps[0].group.command[2:]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n\n{CLEAN}\n\n# the end\nenv:\n".encode(),
        CLEAN.replace("|", ">").encode(),
        CLEAN.replace(" |", "").encode(),
        CLEAN.replace(" |", "").replace(" \\", "\\").encode(),
        CLEAN.replace(" \\", "").encode(),
        CLEAN.replace("  time:", "  account: ~\n  time:").encode(),
        CLEAN.replace("  time: ", "  time: ~\n  sbatch: --time=").encode(),
        (CLEAN + "requeue: 'false'\n").encode(),
        CLEAN.rstrip().encode(),
    ],
)
def test_a_file_as_people_save_it_means_the_same(tmp_path, saved):
    recipe = load(tmp_path, saved)

    assert recipe == load(tmp_path, CLEAN)
    assert (recipe.name, recipe.resources.time) == ("café", "20:00:00")
    assert plan(recipe).steps[0].group.command == ["python", "train.py", "--lr", "1e-5", "--note", "two words"]


@pytest.mark.parametrize(
    ("typed", "in_json"),
    [
        *(("1e-5", 1e-5), ("3.10", 3.1), ("2e8", 2e8), ("1_000", 1000), ("0.", 0.0), ("-1", -1), ("True", True)),
        *(("false", False), ("null", None), ("no", "no"), ("0755", "0755"), ("20:00:00", "20:00:00")),
        *(("2024-01-02", "2024-01-02"), ("0x10", "0x10"), ("1e999", "1e999"), ("~", "~")),
    ],
)
def test_a_value_reaches_the_command_line_as_typed_and_a_config_as_meant(tmp_path, typed, in_json):
    recipe = "command: train.py ${{ x }}\nconfigs: {c.json: {x: '${{ x }}'}}\nparams:\n  x: "

    for made in (plan(load(tmp_path, recipe + typed)), plan(load(tmp_path, recipe + "0"), params={"x": typed})):
        value = json.loads(made.rendered.configs["c.json"])["x"]
        assert made.steps[0].group.command[2:] == [typed]
        assert (value, type(value)) == (in_json, type(in_json))


def test_expressions_compute_and_a_list_alone_becomes_several_arguments(tmp_path):
    recipe = """
        launcher: srun
        command: >
          train.py ${{ micro }} ${{ layers }} --tag=${{ tag | upper ~ " }} x" }} ${{ time_limit_seconds - 60 }}
          ${{ '${{' }} ${{ nodes }} ${{ [] if quiet else ['-v'] }} ${{ layers | join(',') }}
        params: {batch: 64, micro: '${{ batch / world_size }}', layers: [1, 2.50], tag: a b, nodes: mine, quiet: off}
    """

    assert arguments(tmp_path, recipe, nodes=4, time="1h") == [
        *("16", "1", "2.50", "--tag=A B }} x", "3540", "${{", "mine", "-v", "1,2.50")
    ]


def test_an_indented_line_goes_on_with_the_command():
    assert split_command("a.py\n  b.py --strategy\n  deepspeed\n  \\\n") == ["a.py", "b.py", "--strategy", "deepspeed"]


def test_an_if_with_no_else_gives_a_word_or_none(tmp_path):
    recipe = """
        command: a.py ${{ '--bf16' if bf16 }} ${{ flag }} --x=${{ 1 if bf16 }} ${{ empty }}
        params: {bf16: false, flag: "${{ '-v' if bf16 }}", empty: ''}
        configs: {a.yaml: {flag: '${{ flag }}'}}
    """

    assert arguments(tmp_path, recipe) == ["--x=", ""]
    assert arguments(tmp_path, recipe, params={"bf16": "true"}) == ["--bf16", "-v", "--x=1", ""]


@pytest.mark.parametrize("written", ["configs: {a.yaml: %s}", "params: {p: %s}\nconfigs: {a.yaml: {p: '${{ p }}'}}"])
def test_a_yaml_config_reads_as_it_would_from_a_file_of_its_own(tmp_path, written):
    config = "{a: ~, b: NULL, c: '~', d: .inf, e: -.inf, f: {0: cat, '1': dog, 2.5: x, on: y, null: z}}"

    made = yaml.safe_load(plan(load(tmp_path, "command: a.py\n" + written % config)).rendered.configs["a.yaml"])

    assert made.get("p", made) == yaml.safe_load(config)


def test_a_launchers_topology_becomes_the_default_shape_and_its_other_flags_stay(tmp_path):
    recipe = load(tmp_path, "command: torchrun --nnodes 2 --nproc-per-node=4 --master_port 1 --max_restarts 3 a.py -x")

    made = plan(recipe)

    assert (made.request.shape.nodes, made.request.shape.procs_per_node) == (2, 4)
    assert "--max_restarts=3" in made.steps[0].group.launcher and "--master_port=1" not in made.steps[0].group.launcher
    assert made.steps[0].group.command == ["python", "a.py", "-x"]
    assert plan(recipe, nodes=8).request.shape.world_size == 32


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("command: a.py\nresorces: {}", [":2: resorces: unknown key", 'Did you mean "resources"']),
        ("command: a.py\nresources:\n  node: 2", [":3: resources.node", 'Did you mean "nodes"']),
        ("steps:\n- name: a\n  comand: a.py", [":3:", 'Did you mean "command"']),
        ("command: a.py\nenv: {}\ncommand: b.py", [":3:", "given twice", "line 1"]),
        ("command: a.py\nresources:\n\tnodes: 2", [":3:", "tabs"]),
        ("command: a.py\nenv: {A: ${{ x }", [":2:", "closed"]),
        ("command: a.py\nenv:\u00a0{}\nname: x", ["no-break spaces"]),
        ("```yaml\ncommand: a.py\n```", [":1:", "Markdown"]),
        ("command: a.py\nlauncher: SRUN", ['Did you mean "srun"']),
        ("command: a.py | tee log", [":1: command", '"|"', "bash -c"]),
        ("command: a.py --data $SCRATCH/x", ["$SCRATCH", "bash -c"]),
        ("command: a.py && b.py", ['"&&"']),
        ("command: a.py 'open", ["never closed"]),
        ("command: A=1 a.py", ["move A to env"]),
        ("command: srun python a.py", ["leave out srun"]),
        ("command: torchrun a.py\nlauncher: srun", ["keep one"]),
        ("name: x", ["either command or steps"]),
        ("", ["either command or steps"]),
        ("- a\n- b", ["key: value"]),
        ("#!/bin/bash\n#SBATCH -N 2\nsrun a", ["launch script", "runpack import"]),
        ("command: a.py\nparams:\n  lr:", [":3: params.lr", "no value"]),
        ("command: a.py\nparams: {data: 1}\ninputs: {data: .}", ['"data" is used twice']),
        ("command: a.py\nresources: {nodes: two}", [":2: resources.nodes", "integer"]),
        ("command: a.py\nresources: {mem: lots}", ["200G"]),
        ("command: a.py\nresources: {sbatch: [--wrap=id]}", ["use command"]),
        ("command: a.py\nresources: {sbatch: [--nodef=/etc/hosts]}", ["a bundle cannot carry it"]),
        ("command: a.py\nresources: {sbatch: [--container-image=x]}", ["a bundle cannot carry it"]),
        ('command: a.py\nname: "a\\n#SBATCH -N9"', [":2: name", "line break"]),
        ("command: a.py\nconfigs:\n  ds.json:\n    fp16: no", [":4:", "ambiguous"]),
        ("command: a.py\nmetrics: {loss: loss=}", ["one ( )"]),
        ("command: a.py\nworkdir: $NOT_SET_ANYWHERE/x", [":2: workdir", "$NOT_SET_ANYWHERE is not set"]),
        ("command: a.py\nname: caf\xe9".encode("latin-1"), ["UTF-8"]),
        ("command: a.py ${{ lr }}\nparams: {lrr: 1}", ['"lr" is not defined', 'Did you mean "lrr"']),
        ("command: a.py ${{ lr", ["never closed"]),
        ("command: a.py ${{ node_rank + 1 }}", ["known only inside the job"]),
        ("command: a.py ${{ master_port | int }}", ["known only inside the job"]),
        ("command: a.py ${{ time_limit_seconds }}", ["Pass --time"]),
        ("command: torchrun a.py\nenv: {A: 'x${{ local_rank }}'}", ["once for each node", "$LOCAL_RANK"]),
        ("command: a.py\nconfigs: {a.json: {r: 'x${{ rank }}'}}", ["a config", "$RANK"]),
        ("command: |\n  python a.py\n  python b.py", [":1: command", "second command", "steps"]),
        ("command: |\n  a.py --x 1\n  b.py", ["second command"]),
        ("params: {m: a}\nsteps:\n- name: a\n  command: a.py\n  when: ${{ m }} == b", ["not a test"]),
        ("command: a.py\nconfigs: {a.json: {resume: ~}}", ["ambiguous", "null"]),
        ("command: a.py\nworkdir: $(pwd)/x", [":2: workdir", "cannot expand $(pwd)/x"]),
        ("command: a.py\nworkdir: ${{ output }}/x", [":2: workdir", "no command or template"]),
        ("command: a.py ${{ 1 / 0 }}", ["zero"]),
        ("command: a.py ${{ 'x' | int }}", ["'x'"]),
        ("command: a.py ${{ output.__class__ }}", ["unsafe"]),
        ("command: a.py ${{ glob.__globals__ }}", ["unsafe"]),
    ],
)
def test_a_mistake_gets_its_line_and_a_hint(tmp_path, text, expected):
    with pytest.raises(RunpackError) as caught:
        plan(load(tmp_path, text))

    assert [words for words in expected if words not in str(caught.value)] == [], str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "command: a.py\n#" + "x" * 1_000_000,
        "command: a.py\nparams:\n  a0: &a0 [x, x]\n"
        + "".join(f"  a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
        "command: a.py\nparams: &self {a: *self}",
        "command: a.py\nparams: {a: " + "[" * 5000 + "]" * 5000 + "}",
        "command: a.py ${{ 9 ** (9 ** 9) }}",
        "command: a.py ${{ 'x' * 10000000000 }}",
        "command: a.py ${{ '%9999999999d' % 1 }}",
        "command: a.py ${{ '{:9999999999}'.format(1) }}",
        "command: a.py ${{ 'x'.ljust(10000000000) }}",
        "command: a.py ${{ " + "(" * 900 + "1" + ")" * 900 + " }}",
        "command: a.py\nparams:\n  a0: xx\n" + "".join(f"  a{n + 1}: ${{{{ a{n} ~ a{n} }}}}\n" for n in range(60)),
        "command: a.py\nparams:\n  a0: xx\n" + "".join(f"  a{n + 1}: ${{{{ [a{n}, a{n}] }}}}\n" for n in range(60)),
        "command: a.py\nparams:\n  a0: 99\n" + "".join(f"  a{n + 1}: ${{{{ a{n} * a{n} }}}}\n" for n in range(60)),
        "command: a.py\nparams:\n  a0: xx\n" + "".join(f"  a{n + 1}: ${{{{a{n}}}}}${{{{a{n}}}}}\n" for n in range(60)),
    ],
    ids=range(14),
)
def test_a_recipe_that_would_take_endless_work_is_refused(tmp_path, text):
    with pytest.raises(RunpackError):
        plan(load(tmp_path, text))


def test_a_mangled_recipe_gets_a_result_or_a_clear_error(tmp_path):
    whole = CLEAN + "env: {A: '${{ lr * 2 }}'}\nrequeue: {signal: usr1}\nconfigs: {a.yaml: {b: [1, no]}}\n"
    pieces = [*"\n\t :-[]{}'\"&*!#|>\\0", "${{", "}}", "null", "é", "\0", "<<: ", "? "]
    rng, refused = random.Random(0), 0
    for _ in range(600):
        text = whole
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(["", *pieces]) + text[at + rng.randint(0, 4) :]
        try:
            plan(load(tmp_path, text.encode()))
        except RunpackError:
            refused += 1
    assert 0 < refused < 600


def test_any_words_survive_being_written_as_a_line():
    pieces = [*" \t\n'\"\\$|&;<>`#~*", "a", "--x=", "${{ a ~ ' ' }}", "$HOME"]
    rng = random.Random(0)
    for _ in range(2000):
        words = ["".join(rng.choices(pieces, k=rng.randint(0, 4))) for _ in range(rng.randint(1, 4))]
        assert split_command(join_command(words)) == words
