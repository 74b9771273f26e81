"""Each call of glibc's is noted for what it does, as strace sees it too."""

import os
import re
import sys

import pytest

from runpack.agent.watcher import watch
from runpack.agent.watcher.notes import WRITES, Use
from tests.unit.agent.watcher.conftest import PROGRAMS, require

ZIG = (sys.executable, "-m", "ziglang", "cc", "-O1", "-UNDEBUG", "-s")
IN_SUB = r"at$|after-chdir"


@pytest.fixture
def expected(watched):
    """Lays out the files of every_call.c, and gives the use of each."""
    uses = {}
    for use, call in re.findall(r'"[./sub]*?([a-z]{4,})-([a-z-]+)', (PROGRAMS / "every_call.c").read_text()):
        name = f"{use}-{call}"
        name = f"sub/{name}" if re.search(IN_SUB, call) and not re.fullmatch("l?stat|creat", call) else name
        uses[name] = Use[use.upper()]
        if use == "listed" or call == "rmdir":
            (watched.host / name).mkdir(parents=True)
        elif use not in ("created", "missed"):
            watched.write(name, "content")
    assert len(uses) > 45
    return uses


def noted(watched):
    uses = {name.partition(".")[0]: use for name, use in watched.uses(without=Use(0)).items() if name != "sub"}
    return {name: use & ~Use.SEEN or use for name, use in uses.items()}


@pytest.mark.parametrize("flags", ["-O0", "-O2 -D_FORTIFY_SOURCE=2", "-O2 -D_FORTIFY_SOURCE=2 -D_FILE_OFFSET_BITS=64"])
def test_every_family_of_calls_is_noted(watched, compiled, expected, flags):
    assert watched.run(compiled("every_call", *flags.split())) == ""
    assert noted(watched) == expected


def test_a_program_built_for_an_old_glibc_is_noted(watched, compiled, expected):
    program = compiled("every_call", "-target", f"{os.uname().machine}-linux-gnu.2.17", compiler=ZIG)
    assert b"__xstat" in program.read_bytes()
    assert watched.run(program) == ""
    assert noted(watched) == expected


def test_the_library_for_arm_notes_the_same(watched, compiled, expected):
    require("qemu-aarch64")
    program = compiled("every_call", "-target", "aarch64-linux-gnu.2.17", compiler=ZIG)

    def emulate(variables):
        link = os.path.dirname(variables["LD_PRELOAD"]) + "/arm.so"
        os.symlink(os.path.dirname(watch.LIBRARY) + "/aarch64.so", link)
        return watched.call(["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-E", f"LD_PRELOAD={link}", program], None)

    done = watched.supervise(["true"], emulate)
    assert (done.returncode, done.stdout) == (0, "")
    assert noted(watched) == expected


GLUE = f"""
cp -r in copy; tar czf packed.tgz in; mkdir unpacked; tar xzf packed.tgz -C unpacked
find in -name '*.txt' | sort | xargs cat > joined; sed -i s/a/b/ edited; grep -rl one in >> log
awk '{{print > "by-awk"}}' in/a.txt; perl -e 'open F, "<", "in/deep/b.txt"'; cat absent; mv joined moved; rm -r old
git init -q repository; cp in/a.txt repository; git -C repository add .
{sys.executable} -I -S -B -c '
import gzip, pathlib, shutil, sqlite3, zipfile
sqlite3.connect("base.db").execute("create table t (x)")
gzip.open("packed.tgz").read()
zipfile.ZipFile("z.zip", "w").write("only-zipped")
list(pathlib.Path("in").rglob("*")); shutil.copytree("in", "tree")'
"""


def test_the_notes_of_real_programs_agree_with_strace(watched):
    require("strace")
    for name in ("in/a.txt", "in/deep/b.txt", "edited", "old/x", "only-zipped", "untouched"):
        watched.write(name, "one")
    before = {str(path) for path in watched.host.rglob("*")}
    log = watched.root / "trace"
    watched.run("strace", "-ffyo", log, "-e", "trace=open,openat,creat,getdents64", "bash", "-c", GLUE)
    after = {str(path) for path in watched.host.rglob("*")}
    trace = "".join(file.read_text() for file in watched.root.glob("trace.*"))

    def traced(pattern):
        return set(re.findall(pattern, trace, re.MULTILINE)) & before

    def having(use):
        return {note.real for note in watched.notes if note.uses & use and note.real.startswith(f"{watched.host}/")}

    files = {path for path in before if not os.path.isdir(path) and not path.endswith("/old")}
    assert having(Use.READ) & files == traced(r"O_RDONLY.* = \d+<(.*)>$") & files != set()
    assert having(Use.LISTED) & before == traced(r"^getdents64\(\d+<(.*?)>") != set()
    assert having(Use.CREATED) == after - before
    assert having(Use.REMOVED) == before - after
    assert having(WRITES) & before & after == {f"{watched.host}/edited"}
    assert f"{watched.host}/absent" in having(Use.MISSED)
