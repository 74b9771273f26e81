"""Fixtures over tests/stack. docs/design/development.md describes them."""

import os
import secrets
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import hatch_build
from tests.stack import account, engine, tools, workspace, workstation
from tests.stack.cluster import NODES, VARIABLE, attached_or_started, started
from tests.stack.slurm import DEFAULT
from tests.stack.system import CHECKOUT, IS_ROOT, area
from tests.stack.user import User

_SHARED = "RUNPACK_TEST_SHARED"  # the folder that the workers of one test run share


def pytest_addoption(parser):
    parser.addoption("--keep-files", action="store_true", help="leave each test user's folder to look at")


def pytest_configure(config):
    config.addinivalue_line("markers", "cluster(slurm, settings, cgroup): on another cluster than the usual one")
    config.addinivalue_line("markers", "early: starts first, as it would otherwise end the run alone")
    os.umask(0o022)  # the ordinary user has to read what the tests write
    hatch_build.build_libraries()
    is_unit_only = all(Path(argument).resolve().is_relative_to(CHECKOUT / "tests/unit") for argument in config.args)
    if is_unit_only or not config.getoption("numprocesses", None):
        return
    stack = ExitStack()
    config.add_cleanup(stack.close)
    os.environ[_SHARED] = str(stack.enter_context(workspace.temporary("shared")))
    if IS_ROOT:  # the workers share one cluster
        if config.args == config.getini("testpaths"):  # the first tests need it, and Slurm's set-up leaves a core idle
            threading.Thread(target=tools.train_venv, daemon=True).start()
        os.environ[VARIABLE] = str(stack.enter_context(attached_or_started()).state)


def pytest_collection_modifyitems(items):
    """The short files of tests/unit come last by their path, so the workers end together."""
    items.sort(key=lambda item: not item.get_closest_marker("early"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skips_in_ci((yield))


def _forbid_skips_in_ci(report):
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        _file, _line, reason = report.longrepr
        report.outcome, report.longrepr = "failed", f"CI=true allows no skips. {reason}"
    return report


@pytest.fixture(scope="session")
def apptainer():
    return tools.apptainer()


@pytest.fixture(scope="session")
def train_venv(_shared_folder, request):
    venv = tools.train_venv()

    def pack(folder):
        folder.mkdir()
        with request.getfixturevalue("_new_user")(*request.getfixturevalue("_workstation")) as person:
            person.activate(venv)
            person.runpack("build", "--thin", "--", "python", "main.py", cwd=person.project({"main.py": ""}))

    if _SHARED in os.environ:  # or the workers would each pack it, at the same moment
        tools.once(_shared_folder / "train-venv-packed", pack)
    return venv


@pytest.fixture(scope="session")
def tiny_venv(_shared_folder):
    return tools.once(_shared_folder / "tiny-venv", tools.empty_venv)


@pytest.fixture
def cluster(request):
    _skip_without_root()
    if mark := request.node.get_closest_marker("cluster"):
        return request.getfixturevalue("_other_cluster")(**mark.kwargs)
    return request.getfixturevalue("_usual_cluster")


@pytest.fixture(scope="session")
def old_singularity():
    return tools.old_singularity()


@pytest.fixture(scope="session")
def docker_engine(_shared_folder):
    if not IS_ROOT:
        pytest.skip("the Docker engine needs root")
    return engine.engine(_shared_folder)


@pytest.fixture(scope="session")
def registry(_shared_folder):
    if not IS_ROOT:
        pytest.skip("the registry's host is made of namespaces, which need root")
    return engine.registry(_shared_folder)


@pytest.fixture
def breakable_cluster(_own_cluster, slurm_user):
    """One that no other test is using. Repaired before `slurm_user` cancels its jobs."""
    yield _own_cluster
    _own_cluster.start_controller()
    for name in NODES:
        _own_cluster.start_node(name)


@pytest.fixture
def user(_workstation, _new_user):
    host, system_path = _workstation
    with _new_user(host, system_path) as person:
        yield person


@pytest.fixture
def slurm_user(_new_user, request):
    cluster = request.getfixturevalue("_own_cluster" if "breakable_cluster" in request.fixturenames else "cluster")
    with _new_user(cluster.head, workstation.SYSTEM_PATH, cluster.env) as person:
        yield person
        person.kill_processes()  # first, or they might submit more
        cluster.cancel_jobs_in(person.dir)


@pytest.fixture(scope="session")
def _usual_cluster():
    with attached_or_started() as running:
        yield running


@pytest.fixture(scope="module")
def _other_cluster():
    """Starts a cluster, and keeps it until a test asks for another."""
    with ExitStack() as stack:
        running = {}

        def get(slurm=DEFAULT, **changes):
            if (key := repr([slurm, changes])) not in running:
                stack.close()
                running.clear()
                running[key] = stack.enter_context(started(slurm, **changes))
            return running[key]

        yield get


@pytest.fixture(scope="session")
def _own_cluster():
    _skip_without_root()
    with started() as running:
        yield running


def _skip_without_root():
    if not IS_ROOT:
        pytest.skip("the Slurm cluster is made of namespaces and cgroups, which need root")


@pytest.fixture(scope="session")
def _session_folder():
    with workspace.temporary("pytest") as folder:
        yield folder


@pytest.fixture(scope="session")
def _shared_folder(_session_folder):
    return Path(os.environ.get(_SHARED, _session_folder))


@pytest.fixture(scope="session")
def _workstation(_session_folder):
    return workstation.prepare(_session_folder)


@pytest.fixture(scope="session")
def _new_user(_session_folder, _shared_folder, apptainer, pytestconfig):
    runpack_bin = tools.once(_shared_folder / "cli", tools.install_runpack) / "bin"
    store = tools.once(_shared_folder / "store", account.make_folder)
    keep = pytestconfig.getoption("keep_files")

    @contextmanager
    def new_user(host, system_path, env=None):
        folder = (area("kept") if keep else _session_folder) / f"user-{secrets.token_hex(4)}"
        print(f"the user's folder is {folder}")
        path = f"{runpack_bin}:{apptainer.program.parent}:{system_path}"
        person = User(folder, host=host, path=path, env=env)
        person.share_store(store)
        yield person
        person.kill_processes()
        if not keep:
            workspace.delete_tree(folder)

    return new_user
