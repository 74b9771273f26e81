"""A host shaped like RHEL 8: glibc 2.28 in /usr/lib64, no Python of the system's, and modules in /sw."""

import re

import pytest

from tests.stack import account, tools, workspace
from tests.stack.system import FILES, IS_ROOT, call
from tests.stack.workstation import SYSTEM_PATH
from tests.support import modules
from tests.support.jobs import Lab
from tests.support.modules import says
from tests.system.runtimes.bundles import first_on_path

TOKEN = "hf_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3o"
PROGRAM = """
    import locale, os, platform, subprocess
    locale.setlocale(locale.LC_ALL, "")
    print(platform.libc_ver()[1], locale.format_string("%.1f", 1234.5, grouping=True), flush=True)
    subprocess.run("cat /etc/redhat-release; site-tool; local-tool; java; echo ä | wc -m", shell=True, check=True)
"""


@pytest.fixture(scope="module")
def _el8(_session_folder):
    if not IS_ROOT:
        pytest.skip("the host is made of namespaces, which need root")
    host, root = workspace.host(_session_folder, "el8"), _session_folder / "el8-root"
    host.boot(home=account.make_folder(_session_folder / "home"), known_hosts="", own_network=False)
    host.call("bash", FILES / "el8.sh", root, tools.el8_parts())
    call("cp", "-a", tools.conda_python().parents[1], account.make_folder(root / "sw/Python") / "3.11.5")
    return host, root, tools.install_runpack(_session_folder / "el8-cli", tools.conda_python())


@pytest.fixture
def root(_el8):
    return _el8[1]


@pytest.fixture
def lab(_el8, _new_user):
    host, _, commands = _el8
    with _new_user(host, SYSTEM_PATH) as user:
        del user.env["RUNPACK_SYSTEM"]
        user.env["PATH"] = f"{commands}:{user.env['PATH'].partition(':')[2]}:/usr/local/bin"
        user.run("/sw/Python/3.11.5/bin/python", "-m", "venv", "--without-pip", "venv")
        lab = Lab(user, user.dir / "venv")
        user.write(lab.root / "main.py", "print('ran')")
        yield lab


def put(root, path, content, mode=0o644):
    """As an administrator would."""
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).write_text(content)
    (root / path).chmod(mode)


def test_a_bundle_from_el8_runs_alike_there_and_under_each_runtime_on_debian(
    lab, root, user, old_singularity, docker_engine
):
    put(root, "sw/tool/1.0/bin/site-tool", says("module"), 0o755)
    put(root, "usr/local/bin/local-tool", says("local"), 0o755)
    put(root, "usr/lib/jvm/java-17/bin/java", says("jvm"), 0o755)
    call("truncate", "-s", "101M", root / "usr/lib/jvm/java-17/modules")
    (root / "usr/bin/java").symlink_to("/usr/lib/jvm/java-17/bin/java")
    lab.user.write("modules/tool/1.0.lua", 'prepend_path("PATH", "/sw/tool/1.0/bin")')
    modules.load(lab.user, "tool")
    lab.user.env["LANG"] = "de_DE.UTF-8"
    assert re.search("not frozen .* /usr/lib/jvm/java-17", lab.build("-v", "--", "python", "main.py").stderr)

    lab.user.write(lab.root / "main.py", "if True:" + PROGRAM)
    expected = "2.28 1.234,5\nRed Hat Enterprise Linux release 8.10 (Ootpa)\nmodule\nlocal\njvm\n2\n"
    assert lab.user.run("python", "main.py", cwd=lab.root).stdout == expected
    assert "Packing system" not in lab.build("-v", "--", "python", "main.py").stderr
    for path in ("sw/tool/1.0/bin/site-tool", "usr/local/bin/local-tool", "usr/lib/jvm/java-17/bin/java"):
        put(root, path, says("edited"), 0o755)
    assert lab.run().log == expected

    on_debian = Lab(user, lab.user.dir / "venv")
    on_debian.bundle, user.env["DOCKER_HOST"] = lab.bundle, docker_engine.address
    assert on_debian.run().log == expected
    assert on_debian.run(env=first_on_path(user, old_singularity)).log == expected
    assert on_debian.run("--runtime", "docker").log == expected


def test_the_system_holds_nothing_of_the_site_and_follows_its_packages(lab, root):
    unwanted = {
        "etc/pip.conf": "index-url = https://mirror.lab.test",
        "etc/slurm/slurm.conf": "",
        "usr/bin/sbatch": "",
        "usr/lib64/libcuda.so.1": "",
        "usr/share/man/man1/ls.1": "",
        "usr/share/locale/de/LC_MESSAGES/ls.mo": "",
        "usr/lib/modules/4.18/vmlinuz": "",
        "usr/share/lab/.netrc": "",
        "usr/share/lab/upload": f"token {TOKEN}",
        "usr/people/me/notes": "",
    }
    for path, content in unwanted.items():
        put(root, path, content)
    put(root, "usr/share/lab/of-a-group", "", 0o640)
    put(root, "etc/R/Renviron", "R_PAPERSIZE=a4\nDB_PASSWORD=" + "canary-7Qx91\n")
    put(root, "usr/share/lab/table", "old\n")
    script = "cat /usr/share/lab/* /etc/R/Renviron; ls -dL " + " ".join(f"/{path}" for path in unwanted) + " 2>&-; true"
    lab.user.write(lab.root / "look.sh", script.replace(" /", " ${ROOT}/"))  # or the build would take them as named

    lab.build("--", "sh", "look.sh")
    assert lab.run().log.split() == ["old", "R_PAPERSIZE=a4"]
    assert "Packing" not in lab.build("--", "sh", "look.sh").stderr

    put(root, "usr/share/lab/table.new", "new\n")
    (root / "usr/share/lab/table.new").replace(root / "usr/share/lab/table")
    lab.build("--", "sh", "-c", "cd /usr; cat share/lab/table")
    assert lab.run().log == "new\n"


def test_data_that_is_named_in_usr_local_stays_live(lab, root):
    put(root, "usr/local/corpora/text/a", "old\n")
    call("truncate", "-s", "101M", root / "usr/local/corpora/large")
    put(root, "usr/local/share/tool/table", "frozen\n")
    lab.build("--", "cat", "/usr/local/corpora/text/a", "/usr/local/share/tool/table")
    put(root, "usr/local/corpora/text/a", "new\n")
    put(root, "usr/local/share/tool/table", "edited\n")
    assert lab.run().log.split() == ["new", "frozen"]
