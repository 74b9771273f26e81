"""The library is inside every process, and none may be the worse for it."""

import subprocess

import pytest

import hatch_build
from runpack.agent.watcher.notes import Topic, Use
from runpack.agent.watcher.spec import Area, Holder, WatchSpec
from tests.stack import wait_for

HELLO = '#include <stdio.h>\nint main(void) { return puts("hello") < 0; }'


@pytest.mark.parametrize("sanitizer", [None, "address,undefined", "thread"])
def test_threads_forks_and_signal_handlers_are_noted_and_unharmed(watched, compiled, sanitizer):
    flags = [f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", "-g1", "-O0"] if sanitizer else []
    program = compiled("stress", "-pthread", *flags)
    if sanitizer:
        watched.library = watched.root / "image/sanitized.so"
        subprocess.run(["gcc", *hatch_build.FLAGS, *flags, "-o", watched.library, *hatch_build.sources()], check=True)
    reads = ["in-handler", "after-fork", "elsewhere/after-vfork", *(f"data/{index}" for index in range(200))]
    for name in reads:
        watched.write(name)
    (watched.host / "out").mkdir()

    # ThreadSanitizer needs addresses that are not random, and in a child of fork it takes the other threads for leaks.
    assert watched.run("setarch", "-R", program, env={"TSAN_OPTIONS": "report_thread_leaks=0"}) == ""
    made = ["made-in-handler", *(f"out/{thread}-{index}" for thread in range(4) for index in range(200))]
    missed = [f"absent/{index}" for index in range(200)]
    kinds = {Use.READ: reads, Use.CREATED: made, Use.MISSED: missed, Use.UPDATED: ["out"]}  # by its temporary names
    assert watched.uses() == {name: use for use, names in kinds.items() for name in names}


def test_a_handler_on_a_small_stack_can_rename_a_file(watched, compiled):
    source = """
    #include <signal.h>
    #include <stdio.h>
    #include <sys/auxv.h>
    #include <sys/mman.h>
    static void handle(int number) { rename("old", "new"); }
    int main(void) {
        size_t guard = 1 << 16, size = (getauxval(51 /* AT_MINSIGSTKSZ */) ?: 4096) + 4096;
        char *memory = mmap(0, guard + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        mprotect(memory, guard, PROT_NONE);
        sigaltstack(&(stack_t){.ss_sp = memory + guard, .ss_size = size}, 0);
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle, .sa_flags = SA_ONSTACK}, 0);
        return raise(SIGUSR1);
    }"""
    watched.write("old")
    watched.run(compiled("small_stack", "-Wl,-z,now", source=source))
    assert watched.uses() == {"old": Use.REMOVED, "new": Use.CREATED}


def test_a_users_own_preload_works_and_stays_first(watched, compiled):
    source = """
    #define _GNU_SOURCE
    #include <dlfcn.h>
    #include <string.h>
    int open(const char *name, int flags, int mode) {
        int (*next)(const char *, int, int) = dlsym(RTLD_NEXT, "open");
        return next(strcmp(name, "asked-for") ? name : "given", flags, mode);
    }"""
    shim = compiled("shim.so", "-shared", "-fPIC", source=source)
    watched.write("given", "redirected")

    assert watched.run("cat", "asked-for", env={"LD_PRELOAD": str(shim)}) == "redirected"
    assert watched.uses() == {"given": Use.READ}
    assert watched.run("sh", "-c", f"LD_PRELOAD={shim} cat asked-for") == "redirected"
    assert watched.uses() == {"given": Use.READ}


@pytest.mark.parametrize(
    "start",
    [
        "subprocess.run(['/bin/cat', 'file'], env={})",
        "subprocess.run(['env', '-i', 'cat', 'file'])",
        "os.waitpid(os.posix_spawnp('cat', ['cat', 'file'], {}), 0)",
        "os.execve(os.open('/bin/cat', os.O_RDONLY), ['cat', 'file'], {})",
        "os.system('cat file')",
    ],
)
def test_a_child_is_watched_whatever_variables_it_is_given(watched, start):
    watched.write("file", "content")
    assert watched.python(f"import os, subprocess; {start}") == "content"
    assert (watched.uses(), watched.unwatched) == ({"file": Use.READ}, [])


def test_a_shell_that_the_library_cannot_follow_is_reported(watched):
    watched.python("import os; del os.environ['LD_PRELOAD']; os.system('true')")
    assert watched.unwatched == ["/bin/sh"]


@pytest.mark.parametrize(("compiler", "flags"), [("gcc", ["-static"]), ("musl-gcc", [])])
def test_a_static_or_musl_program_runs_in_silence_and_is_reported(watched, compiled, compiler, flags):
    program = compiled("hello", *flags, source=HELLO, compiler=[compiler])
    script = watched.write("script", f"#!{program}\n", 0o755)

    assert (watched.run(program), watched.unwatched) == ("hello\n", [str(program)])
    assert (watched.run("sh", "-c", "./script"), watched.unwatched) == ("hello\n", [str(script)])


def test_the_children_of_a_static_program_are_watched(watched, compiled):
    source = "#include <unistd.h>\nint main(int count, char **words) { return execv(words[1], words + 1); }"
    watched.write("file")
    watched.run(compiled("starter", "-static", source=source), "/bin/cat", "file")
    assert watched.uses() == {"file": Use.READ}


def test_a_program_built_with_address_sanitizer_starts(watched, compiled):
    assert watched.run(compiled("hello", "-fsanitize=address", source=HELLO)) == "hello\n"


def test_where_the_library_cannot_be_loaded_the_program_runs_in_silence_and_is_reported(watched):
    watched.library = watched.write("broken.so", "not a library")
    assert (watched.run("/bin/echo", "hello"), watched.unwatched) == ("hello\n", ["/bin/echo"])


def test_dlopen_still_searches_the_callers_rpath(watched, compiled):
    (watched.host / "plugins").mkdir()
    compiled(watched.host / "plugins/libplugin.so", "-shared", source="int value = 1;")
    source = '#include <dlfcn.h>\nint main(void) { return dlerror() || !dlopen("libplugin.so", RTLD_NOW); }'
    watched.run(compiled("loader", f"-Wl,--enable-new-dtags,-rpath,{watched.host}/plugins", source=source))

    assert watched.uses() == {"plugins/libplugin.so": Use.READ}
    assert watched.asked(Topic.LOADS_CODE) == ["plugins/libplugin.so"]


def test_odd_names_change_nothing(watched):
    deep = "/".join(["d" * 200] * 8)
    watched.write(f"{deep}/file")
    watched.write("sp ace\n\udcff")
    source = f"""
    import ctypes, errno, os
    open("{deep}/file"), open(b"sp ace\\n\\xff")
    libc = ctypes.CDLL(None, use_errno=True)
    for name in (None, b"", b"x" * 5000):
        print(libc.open(name, os.O_CREAT, 0), errno.errorcode[ctypes.get_errno()])
    os.mkdir("gone"); os.chdir("gone"); os.rmdir("../gone")
    print(os.path.exists("anything"))
    """
    assert watched.python(source) == "-1 EFAULT\n-1 ENOENT\n-1 ENAMETOOLONG\nFalse\n"
    assert watched.uses()["sp ace\n\udcff"] == Use.READ
    assert any(note.files and note.uses & Use.READ and "ddd" in note.real for note in watched.notes)


def test_a_killed_program_leaves_its_notes(watched):
    watched.write("file")
    watched.python("import os; open('file'); os.kill(os.getpid(), 9)", check=False)
    assert watched.uses() == {"file": Use.READ}


def test_a_program_goes_on_when_its_agent_is_killed(node):
    host = node.root / "host"
    host.mkdir()
    source = """
    import os
    os.kill(os.getppid(), 9)
    for index in range(100):
        open(f"../host/{index}", "w").close()
    """
    node.plan(source, watch=WatchSpec([Area(str(host), Holder.HOST, str(host))], "", True, True, 0, "0000", []))
    node.finish(node.start())
    wait_for((host / "99").exists, 60, "the program's last file")
