"""What `run` makes of a bundle, a site and flags before it writes anything. The bundle has no real image."""

import pytest

from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.job.flags import make_flags
from runpack.job.plan.script import job_script
from runpack.job.request import Sweep
from runpack.job.run import preview
from runpack.paths import trust
from runpack.recipe import site
from tests.support.jobs import header
from tests.support.planning import load, plan
from tests.support.trees import write
from tests.unit.paths.conftest import Project

VALUE = "s3cr3t-" + "v4lu3-0f-7h3-k3y"


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "RUNPACK_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    for name in ("MY_KEY", "RUNPACK_SITE"):
        monkeypatch.delenv(name, raising=False)
    return Project(tmp_path)


def saved(project, *arguments, recipe=""):
    project.build(*arguments, recipe=recipe)
    trust.note_built(project.bundle)
    project.bundle.save(file := project.folder / "bundle.tar", Reporter())
    return file


def refusal(bundle, **flags):
    with pytest.raises(RunpackError) as raised:
        preview(bundle, local=True, **flags)
    return f"{raised.value.message} {raised.value.hint}"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"params": {"rl": "2"}}, "lr"),
        ({"paths": {"dat": "x"}}, 'Did you mean "data"'),
        ({"launcher": "torchrun"}, "needs torch"),
        ({"launcher": "single", "nodes": 2}, "srun, torchrun, accelerate, deepspeed, mpi, node"),
        ({"from_run": "abcdef"}, "no such run"),
    ],
)
def test_a_flag_that_does_not_fit_the_bundle_is_refused_with_the_next_step(project, flags, words):
    write(project.folder, {"data/rows": ""})
    bundle = saved(project, "${{ lr }}", recipe="launcher: srun\nparams: {lr: 1}\ninputs: {data: ../data}")

    assert words in refusal(bundle, **flags)


def test_a_script_that_is_not_in_the_bundle_is_refused(project):
    assert "main.py is not in the bundle" in refusal(saved(project, recipe="code: {exclude: main.py}"))


def test_a_missing_secret_or_one_passed_as_an_argument_is_refused(project, monkeypatch):
    bundle = saved(project, recipe="secrets: [MY_KEY]")
    assert "the secret MY_KEY is not set" in refusal(bundle)

    monkeypatch.setenv("MY_KEY", VALUE)
    message = refusal(bundle, arguments=[f"--key={VALUE}"])
    assert "would be written to disk" in message and VALUE not in message


def test_a_file_that_is_cut_or_no_tar_or_has_a_damaged_manifest_is_refused(project):
    bundle = saved(project)
    whole = bundle.read_bytes()
    assert "main.py" in preview(bundle, local=True)

    for content in (b"", b"not a tar", whole[:700], whole[:-600], whole.replace(b"/project", b"/psoject", 1)):
        bundle.write_bytes(content)
        assert "damaged" in refusal(bundle), len(content)


def test_a_site_is_chosen_by_flag_then_variable_then_the_clusters_name(project, monkeypatch):
    def account(choice=None):
        return site.choose(choice, lambda: "ours").resources.account

    def add(*names):
        write(site.sites_folder(), {f"{name}.yaml": f"resources: {{account: {name}}}" for name in names})

    add("default", "first", "second")
    assert account() == "default"
    add("ours")
    assert account() == "ours"
    monkeypatch.setenv("RUNPACK_SITE", "first")
    assert (account(), account("second")) == ("first", "second")


def test_flags_beat_the_recipe_which_beats_the_site(tmp_path):
    recipe = load(tmp_path, "launcher: srun\ncommand: a.py\nresources: {time: 2h, mem: 8 GB, sbatch: [-C big]}")
    (tmp_path / "site.yaml").write_text(
        "resources: {gpus_per_node: 4, gpu_type: a100, account: abc, qos: low, time: 1:00:00, constraint: small,\n"
        "            sbatch: [--partition gpu, --mem-per-cpu=1G, --gres=lscratch:10]}\n"
        "gpu_request: gpus-per-node\ngpu_flag: --rocm"
    )

    script = job_script(plan(recipe, site=site.read(tmp_path / "site.yaml"), sbatch=["-qhigh"], gpus_per_node=2))

    asked = {"--account=abc", "--partition=gpu", "--time=02:00:00", "--mem=8G", "--constraint=big", "--qos=high"}
    assert asked | {"--gpus-per-node=a100:2", "--ntasks-per-node=2", "--gres=lscratch:10"} <= set(header(script))
    assert "mem-per-cpu" not in script and "singularity exec --rocm" in script


def test_set_switches_a_step_off(tmp_path):
    text = "params: {evaluate: yes}\nsteps: [{name: a, command: a.py}, {name: b, command: b.py, when: ${{ evaluate }}}]"

    def steps(**params):
        return [step.group.name for step in plan(load(tmp_path, text), params=params).steps]

    assert (steps(), steps(evaluate="no")) == (["a", "b"], ["a"])


def test_set_narrows_an_axis_and_too_many_points_are_refused(tmp_path):
    recipe = load(tmp_path, "command: a.py\nsweep: {model: [{name: t5}, {name: llama}], size: [1k, 10k]}")

    narrowed = Sweep.of(recipe, make_flags(params={"model": "llama"})).points

    assert [(point["model"]["name"], point["size"]) for point in narrowed] == [("llama", "1k"), ("llama", "10k")]
    with pytest.raises(RunpackError, match="limit is 10,000"):
        Sweep.of(recipe, make_flags(params={"size": str(list(range(5001)))}))
