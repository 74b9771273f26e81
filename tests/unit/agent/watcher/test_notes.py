"""What a report says of a run's inputs, results and misses."""

import os
import subprocess
import sys

from runpack.agent.watcher.notes import Stamp, Use
from tests.stack import wait_for
from tests.support.watched import RAW_SAVE


def stamp_of(file):
    return Stamp.of(file.stat())


def test_a_note_has_the_file_as_the_run_first_found_it(watched):
    stamps = {name: stamp_of(watched.write(name, "old")) for name in ("read", "cut", "renamed-over", "made-again")}
    watched.run(
        "sh",
        "-c",
        "cat read; echo more >> read; echo new > cut; cat cut; echo new > tmp; mv tmp renamed-over;"
        "rm made-again; echo new > made-again; echo 1 > new; echo 2 > new; cat new",
    )
    assert {name: watched.note(name).before for name in [*stamps, "new"]} == stamps | {"new": None}
    assert watched.uses() == {
        "read": Use.READ | Use.APPENDED,
        **dict.fromkeys(["cut", "renamed-over", "made-again"], Use.REPLACED),
        "new": Use.CREATED | Use.READ,
    }


def test_what_was_written_in_a_folder_moves_with_it(watched):
    save = "mkdir -p tmp/deep; echo > tmp/deep/weights; mv tmp"
    watched.run("sh", "-c", f"{save} first; {save} second; mv second last; {save} dropped; rm -r dropped")
    names = [f"{folder}{rest}" for folder in ("first", "last") for rest in ("", "/deep", "/deep/weights")]
    assert watched.uses() == dict.fromkeys(names, Use.CREATED)


def test_a_file_that_is_renamed_behind_glibcs_back_is_noted(watched):
    before = stamp_of(watched.write("old", "old"))
    watched.python(RAW_SAVE + "save('old', b'new'); save('new', b'1'); save('new', b'2')")
    assert watched.uses() == {"old": Use.REPLACED, "new": Use.CREATED}
    assert watched.note("old").before == before


def test_the_runs_own_files_count_only_where_a_link_leads_to_the_host(watched):
    for name in ("data/a", "data/b", "data/c", "log"):
        watched.write(name)
    (watched.code / "data").symlink_to(watched.host / "data")
    (watched.root / "image/b").symlink_to(watched.host / "data/b")
    watched.run(
        "sh",
        "-c",
        f"cd {watched.code}; echo > mine; cat mine data/a ../image/b; echo > ../own/result; echo > ../temporary/x;"
        "ln -s ../host/data short-lived; cat short-lived/c; rm short-lived; ln -s ../host/log log; echo > log",
    )
    assert watched.uses() == {"data/a": Use.READ, "data/b": Use.READ, "data/c": Use.READ, "log": Use.REPLACED}
    assert watched.note("data/a").path == f"{watched.code}/data/a"
    assert all(note.real.startswith(str(watched.host)) for note in watched.notes if not note.uses & Use.MISSED)


def test_a_link_that_the_run_makes_does_not_make_its_target_a_result(watched):
    watched.write("input")
    watched.run("sh", "-c", "ln -s input latest; cat latest")
    assert watched.uses() == {"latest": Use.CREATED, "input": Use.READ}


def misses(watched):
    return {os.path.basename(note.path): note.uses for note in watched.notes if note.uses & Use.MISSED}


def test_a_failed_start_is_told_from_a_mere_look_for_a_program(watched):
    watched.python(
        """
        import contextlib, os, shutil, subprocess
        for shell in ("bash", "dash"):
            script = f"command -v asked-{shell}; type typed-{shell}; run-{shell} || ./path-{shell} || ls"
            subprocess.run([shell, "-c", script], capture_output=True)
            subprocess.run([shell, "-c", f"command -v last-{shell}"])
        shutil.which("asked-python")
        with contextlib.suppress(OSError):
            subprocess.run(["run-python"])
        with contextlib.suppress(OSError):
            os.posix_spawnp("run-spawn", ["run-spawn"], {})
        """
    )
    found = {name: use for name, use in misses(watched).items() if "-" in name}
    started = ["run-bash", "run-dash", "path-bash", "path-dash", "run-python", "run-spawn"]
    looked = [f"{how}-{shell}" for how in ("asked", "typed", "last") for shell in ("bash", "dash")] + ["asked-python"]
    assert found == dict.fromkeys(started, Use.MISSED | Use.STARTED) | dict.fromkeys(looked, Use.MISSED)
    assert not {"ls", "bash", "dash"} & misses(watched).keys()


def test_a_fallback_to_a_namesake_does_not_hide_a_miss(watched):
    watched.write("defaults/settings.ini")
    watched.run("sh", "-c", f"cat {watched.code}/settings.ini defaults/settings.ini || true")
    assert misses(watched)["settings.ini"] == Use.MISSED


def test_libraries_are_noted_whether_linked_loaded_or_missing(watched, compiled):
    def library(name, *flags):
        return compiled(watched.host / f"lib{name}.so", "-shared", "-Wl,--no-as-needed", *flags, source="int x;")

    for name in ("linked", "needed", "lost"):
        library(name)
    library("loaded", f"-L{watched.host}", "-lneeded")
    library("broken", f"-L{watched.host}", "-llost")
    (watched.host / "liblost.so").unlink()
    source = """
    #include <dlfcn.h>
    int main(void) { return dlopen("./libbroken.so", RTLD_NOW) || !dlerror() || !dlopen("libloaded.so", RTLD_NOW); }"""
    program = compiled("loader", "-Wl,--no-as-needed", f"-L{watched.host}", "-llinked", source=source)
    watched.run(program, env={"LD_LIBRARY_PATH": str(watched.host)})

    read = [f"lib{name}.so" for name in ("linked", "needed", "loaded", "broken")]
    assert watched.uses() == dict.fromkeys(read, Use.READ) | {"liblost.so": Use.MISSED}


def test_a_running_program_has_a_report_with_the_library_that_it_loaded_last(watched, compiled):
    compiled(watched.host / "liblast.so", "-shared", source="int x;")
    source = "import ctypes, time; ctypes.CDLL('liblast.so'); time.sleep(600)"

    def start(variables):
        with subprocess.Popen([sys.executable, "-I", "-S", "-c", source], env=variables) as program:
            try:
                wait_for(lambda: watched.report.exists() and "liblast.so" in watched.uses(), 60, "a report")
            finally:
                program.kill()

    watched.supervise([sys.executable], start, {"LD_LIBRARY_PATH": str(watched.host)})
    assert watched.uses()["liblast.so"] == Use.READ
