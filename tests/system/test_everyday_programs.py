"""Small programs of the kinds that training code is made of print the same frozen as on the host.

They share one bundle, whose command names none of them, and no two use the same variable or data folder.
/srv stands in for /scratch, since it exists and the user's host can mount over it.
"""

import glob
import os
import re
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.stack import account, tools
from tests.stack.system import CHECKOUT, IS_ROOT
from tests.stack.workstation import SYSTEM_PATH
from tests.support.jobs import Lab

pytestmark = [
    pytest.mark.early,
    pytest.mark.skipif(not IS_ROOT, reason="the user's host has mounts of its own, which need root"),
]

EVERYDAY = CHECKOUT / "tests/support/everyday"
PROJECT = {
    str(path.relative_to(EVERYDAY / "project")): path.read_text()
    for path in sorted((EVERYDAY / "project").rglob("*"))
    if path.is_file() and path.suffix != ".pyc"
}
PROGRAMS = [name.removeprefix("programs/") for name in PROJECT if name.startswith("programs/")]
PACKAGES = """GitPython==3.2.1 joblib==1.6.0 matplotlib==3.11.2 nltk==3.10.4 python-dotenv==1.2.5 python-magic==0.4.27
sacrebleu==2.6.0 soundfile==0.14.0""".split()
VARIABLES = {
    "BATCH": "64",
    "EPOCHS": "30",
    "CORPUS_ROOT": "/srv/corpus",
    "TRAINER_WARMUP": "100",
    "TZ": "Asia/Tokyo",
    "LC_TIME": "de_DE.UTF-8",
    "PYTHONHASHSEED": "7",
    "MPLBACKEND": "module://matplotlib.backends.backend_agg",
}
SYSTEM_SOFTWARE = """
/usr/bin/awk /usr/bin/bc /usr/bin/c++ /usr/bin/fc-match /usr/bin/file /usr/bin/flac /usr/bin/gcc /usr/bin/jq
/usr/bin/make /usr/bin/perl /usr/bin/sox /usr/bin/sqlite3 /usr/bin/vpxenc /usr/bin/zip /usr/bin/zstd /usr/lib/jvm
/usr/lib/locale /usr/lib/file /usr/lib/*/gconv /usr/lib/*/libmagic.so.1 /usr/lib/*/libsndfile.so.1 /usr/share/dict
/usr/share/fonts /usr/share/zoneinfo/America /etc/mime.types /etc/os-release /etc/services /etc/ssl/certs
""".split()
EDIT_OWN_TOOLS = """
sed -i 's/wc -l/wc -c/' bin/count-labels && echo 'cat M IY AW' >opt/phonemizer/share/lexicon &&
echo 'SEED = 0' >python/labtools.py && : >lib/libfastloss.so && : >perl5/Stopwords.pm
"""


def of_themes(*themes):
    return [name for name in PROGRAMS if name.partition("/")[0] in themes]


def by_program(text):
    return dict(re.findall(r"^=== (\S+)\n(.*?exit \d+)$", text, re.S | re.M))


def furnish(lab, mounts):
    user, home = lab.user, lab.user.home
    mounts.enter_context(user.mounted("/srv", "--bind", account.make_folder(user.dir.parent / f"srv-{user.dir.name}")))
    user.run("cp", "-R", "/usr/lib/locale", "locales")
    user.run("localedef", "--inputfile=de_DE", "--charmap=UTF-8", "locales/de_DE.utf8")
    mounts.enter_context(user.mounted("/usr/lib/locale", "--bind", user.dir / "locales"))
    user.project(PROJECT)
    user.run("bash", input=(EVERYDAY / "furnish.sh").read_text(), cwd=lab.root)
    user.env |= VARIABLES | {
        # The system comes before Apptainer's folder, which has a jq and a zstd of its own.
        "PATH": f"{user.env['VIRTUAL_ENV']}/bin:{SYSTEM_PATH}:{user.env['PATH']}:{home}/bin:{home}/opt/phonemizer/bin",
        "LD_LIBRARY_PATH": f"{home}/lib",
        "PYTHONPATH": f"{home}/python",
        "PERL5LIB": f"{home}/perl5",
    }


def cover(user, mounts, pattern):
    """Make it empty on the user's host alone."""
    (path,) = map(os.path.realpath, glob.glob(pattern))
    empty = ("--types", "tmpfs", "tmpfs") if os.path.isdir(path) else ("--bind", user.write("empty", "", 0o755))
    mounts.enter_context(user.mounted(path, *empty))


@pytest.fixture(scope="module")
def printed(_workstation, _new_user):
    """What each program printed on the host and frozen, before and after the host's software was damaged."""
    venv, seen = tools.cached_venv("everyday", PACKAGES), SimpleNamespace()
    with _new_user(*_workstation) as user, ExitStack() as mounts:
        lab = Lab(user, venv)
        del user.env["RUNPACK_SYSTEM"]
        furnish(lab, mounts)
        user.runpack("build", "--thin", "-o", lab.bundle, "--", "bash", "run_all.sh", cwd=lab.root)

        def on_host(*pattern):
            return by_program(user.run("bash", "run_all.sh", *pattern, cwd=lab.root).stdout)

        # Frozen first: what it did to the checkout would show on the host.
        seen.run = lab.run(check=False)
        seen.frozen, seen.host = by_program(seen.run.log), on_host()

        for pattern in SYSTEM_SOFTWARE:
            cover(user, mounts, pattern)
        user.run("sh", "-c", EDIT_OWN_TOOLS, cwd=user.home)
        seen.damaged_host = on_host("/(system|own_tools)/")
        cover(user, mounts, str(venv))
        user.run("rm", "-rf", lab.root, user.home / "opt")
        seen.late_run = lab.run(check=False)
        seen.late = by_program(seen.late_run.log)
    return seen


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_prints_the_same_frozen_as_on_the_host(printed, program):
    assert re.fullmatch(r".+exit 0", printed.host[program], re.S)
    assert printed.frozen[program] == printed.host[program]


@pytest.mark.parametrize("program", of_themes("system", "own_tools"))
def test_a_bundle_does_not_notice_that_the_hosts_software_was_edited_or_deleted(printed, program):
    assert printed.damaged_host[program] != printed.host[program]
    assert printed.late[program] == printed.host[program]


@pytest.mark.parametrize("program", of_themes("packages", "git", "checkout", "home", "scratch", "process", "variables"))
def test_a_bundle_does_not_notice_that_its_checkout_and_venv_are_gone(printed, program):
    assert printed.late[program] == printed.host[program]


def test_the_run_of_them_all_completes_without_a_warning(printed):
    assert printed.run.result.returncode == 0 and "warning" not in printed.run.result.stderr


def test_a_run_names_the_settings_file_that_went_with_the_checkout(printed):
    assert "project/.env is not on this machine" in printed.late_run.result.stderr


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("t.py ../data/train.csv", "import sys; print(open(sys.argv[1] + '.meta').read())"),
        ("../alias/t.py", "import models; print(models.WIDTH)"),
    ],
    ids=["a file beside a named one", "a link to the checkout"],
)
def test_what_the_command_names_changes_nothing_that_a_program_sees(user, tiny_venv, command, program):
    lab = Lab(user, tiny_venv).project(t=program, **{"models/__init__.py": "WIDTH = 16"})
    user.write("data/train.csv", "cat,1")
    user.write("data/train.csv.meta", "1 row")
    user.run("ln", "-s", "project", "alias")
    on_host = user.run("python", *command.split(), cwd=lab.root).stdout
    lab.build("--", "python", *command.split())
    user.write(lab.root / "models/__init__.py", "WIDTH = 'edited'")

    assert lab.run().log == on_host


def test_an_edit_to_a_mounted_package_never_runs_in_silence(user, tiny_venv):
    lab = Lab(user, tiny_venv).project(t="import models; print(models.WIDTH)", **{"models/__init__.py": "WIDTH = 16"})
    lab.build("--mount", "m=models", "--", "python", "t.py")
    user.write(lab.root / "models/__init__.py", "WIDTH = 32")

    run = lab.run(check=False)

    said = run.result.stderr + user.runpack("status", run.folder).stdout
    assert run.log == "16\n" or "models/__init__.py" in said
