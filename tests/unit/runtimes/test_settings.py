"""What follows from a site's apptainer.conf or singularity.conf, for what cannot be tried on the runtimes here."""

import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.base.shell import ScriptPath, library
from runpack.bundle.blob import Blob
from runpack.bundle.image import Image, Layer
from runpack.bundle.store import Store
from runpack.job.placement import place
from runpack.paths.mounts import Mount
from runpack.recipe.site import Site
from runpack.runs.record import Flags, Shape
from runpack.runtimes.apptainer import Apptainer
from runpack.runtimes.singularity import checks
from runpack.runtimes.singularity.abilities import Abilities
from runpack.runtimes.singularity.fitting import Fitting
from runpack.runtimes.singularity.settings import Settings
from runpack.runtimes.singularity.site_binds import SiteBinds
from tests.support.planning import load

BASE = Blob(sha256="b" * 64, size=1)
LAYERS = tuple(
    Layer(name=f"l{n}", blob=Blob(sha256=f"{n:064}", size=1), mount_points=(f"/l{n}",), marker="", files=n)
    for n in range(14)
)
IMAGE = Image(source="host", architecture="x86_64", base=BASE, layers=LAYERS, python="/python", python_version="3")
SETUID = Abilities(takes_loop_devices=True)


@pytest.fixture
def fit(tmp_path):
    def fit(text, able=None, containers=1, **site):
        (tmp_path / "site.conf").write_text(text)
        settings = Settings.read(str(tmp_path / "site.conf"))
        return Fitting(able or Abilities(), settings, Site(**site), Store(tmp_path / "store"), containers)

    return fit


def mounted(fitting):
    forms = fitting.forms(IMAGE, ())
    return sum(forms.get(blob.sha256) != "folder" for blob in IMAGE.blobs)


def test_the_file_is_read_as_the_runtime_reads_it(fit):
    """See GetDirectives and GetConfig in Apptainer's pkg/util/apptainerconf/parser.go."""
    settings = fit(
        "#limit container paths = /a\nlimit container owners =\n bind path=/a , /b c:/d\nbind path = /e:/f:ro\n"
        "user bind control = yes\nuser bind control = no\noci mode = yes\nmax loop devices = many\n"
    ).settings

    assert settings.binds == {"/a": "/a", "/d": "/b c", "/f": "/e"}
    assert (settings.notable(), settings.loop_devices) == (["oci mode"], 256)


@pytest.mark.parametrize(("containers", "images"), [(1, 15), (17, 15), (18, 14), (128, 2), (256, 1), (257, 0)])
def test_all_tasks_of_a_node_fit_into_its_loop_devices(fit, containers, images):
    """The defaults are those of SingularityCE's pkg/util/singularityconf/config.go."""
    text = "max loop devices = 256\nshared loop devices = no"

    assert mounted(fit(text, SETUID, containers)) == images
    assert mounted(fit(text.replace("no", "yes"), SETUID, containers)) == 15
    assert mounted(fit(text, Abilities(), containers)) == 15


def test_more_tasks_than_loop_devices_are_refused_where_a_folder_cannot_be_the_base(fit):
    with pytest.raises(RunpackError, match=r"(?s)300 containers .* 256 loop devices .*`shared loop devices = yes`"):
        mounted(fit("allow container dir = no", SETUID, 300))


@pytest.mark.parametrize(("launcher", "containers"), [("srun", 2 * (16 + 1)), ("torchrun", 2 * (1 + 1))])
def test_the_containers_of_a_machine_are_counted_with_those_in_the_background(tmp_path, launcher, containers):
    steps = f"[{{name: db, command: db, background: true}}, {{name: main, command: a.py, launcher: {launcher}}}]"
    placement = place(Flags(local=True), Site(), dry_run=True, reporter=Reporter())
    shape = Shape(nodes=2, gpus_per_node=0, procs_per_node=16)

    assert placement.containers(load(tmp_path, f"steps: {steps}"), Flags(), shape) == containers


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("limit container owners = nobody", "`limit container owners = nobody`.*install_image"),
        ("limit container groups = no-such", "`limit container groups = no-such`.*install_image"),
        ("enable overlay = no\nenable underlay = no", "`enable overlay = no` and `enable underlay = no`"),
        (
            "allow container sif = no\nallow container dir = no\nallow container squashfs = no",
            "`allow container sif = no` and .* and `allow container dir = no`.*administrators",
        ),
    ],
)
def test_a_limit_that_no_form_meets_is_named_with_the_way_round_it(fit, text, told):
    with pytest.raises(RunpackError, match=f"(?s)site.conf has {told}"):
        mounted(fit(text))


@pytest.mark.parametrize(("text", "images"), [("", 1), ("limit container owners = nobody", 1), ("mount tmp = no", 15)])
def test_install_image_serves_the_base_and_the_layers_need_none_unless_nothing_limits_them(fit, text, images):
    assert mounted(fit(text, install_image="true")) == images


def test_an_image_is_staged_only_to_a_folder_that_is_surely_allowed(fit, tmp_path):
    def stages(folder):
        return fit(f"limit container paths = {tmp_path}/store, /local", stage_image=folder).stages

    assert stages("/local") and stages("/local/$USER") and not stages("/local$USER") and not stages("$TMPDIR")
    assert mounted(fit("limit container paths = /local", stage_image="/local/job-$SLURM_JOB_ID")) == 15


def test_a_bind_of_the_sites_software_stays_unless_it_hides_the_python_or_lacks_a_mount_point(fit, tmp_path):
    (tmp_path / "there").mkdir()
    settings = fit(f"bind path = {tmp_path}:/opt").settings

    def left_out(point, python="/usr/bin/python"):
        manifest = SimpleNamespace(frozen_points=[point], paths=[])
        binds, mounts = SiteBinds.of(settings, manifest, may_be_more=False), [Mount(ScriptPath("run", "work"), point)]
        return binds.in_the_way(mounts) + binds.over_python(IMAGE.model_copy(update={"python": python}), mounts)

    assert left_out("/opt/there") == left_out("/home/me") == left_out("/opt/there", "/opt/there/python") == []
    assert left_out("/opt/gone") == left_out("/home/me", "/opt/conda/bin/python") == ["/opt"]


def test_singularity_ce_is_kept_out_of_oci_mode(monkeypatch):
    """In its cmd/internal/cli/singularity.go, NO_OCI beats `oci mode = yes`, and is an error together with OCI."""
    monkeypatch.setenv("SINGULARITY_OCI", "true")
    script = f"main() {{ start_task env; }}\n{library('runpack.job.plan', 'job.sh')}"

    in_a_job = subprocess.check_output(["bash", "-c", script], text=True).splitlines()
    elsewhere = map("=".join, Apptainer(Path("/bin/singularity")).environment().items())

    assert {"SINGULARITY_NO_OCI=true", "SINGULARITY_OCI=false"} <= set(in_a_job) & set(elsewhere)


def test_only_those_binds_of_a_module_are_dropped_that_lack_a_mount_point(tmp_path):
    (tmp_path / "here").mkdir()
    script = library("runpack.job.plan", "node.sh")
    script += 'drop_site_binds_around "$@"; echo "$SINGULARITY_BIND"'
    env = os.environ | {"SINGULARITY_BIND": f"/opt/cray,{tmp_path}:/a:ro,{tmp_path}:/b/,{tmp_path}:/c"}

    kept = subprocess.check_output(["bash", "-c", script, "job", "/a/here", "/b/gone", "/c2/gone"], env=env, text=True)

    assert kept == f"/opt/cray,{tmp_path}:/a:ro,{tmp_path}:/c\n"


def test_user_namespaces_are_tried_without_the_unshare_program(monkeypatch, tmp_path):
    are_allowed = subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode == 0
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))

    assert {check.name: check.ok for check in checks.examine(Site(), None)}["user namespaces"] == are_allowed


def test_a_directive_may_be_aligned_with_tabs(fit):
    """Apptainer's parserReg has [[:blank:]]* on both sides of the sign."""
    settings = fit("bind path\t\t= /scratch\nallow container squashfs \t=\tno\n").settings

    assert (settings.binds, settings.notable()) == ({"/scratch": "/scratch"}, ["allow container squashfs"])
