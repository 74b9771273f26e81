"""The moments at which a process waits for the agent, and what each answer does."""

import os
import sys

from runpack.agent.watcher.notes import Answer, Topic, Use
from runpack.agent.watcher.spec import Area, Holder, WatchSpec


def test_code_of_the_hosts_is_asked_about_once_and_data_never(watched):
    for name in ("module.py", "sourced.sh", "by-bash", "by-python", "data.txt", "data.so.txt", "argument"):
        watched.write(name)
    watched.write("tool", "#!/bin/sh\n", 0o755)
    (watched.code / "linked.py").symlink_to(watched.write("linked.py"))
    (watched.code / "frozen.py").touch()
    python = f"{sys.executable} -B -S"
    script = f"""
    {python} -c 'import module' argument; . ./sourced.sh; ./tool argument; bash -e by-bash; {python} by-python argument
    {python} - argument; cat data.txt data.so.txt ../code/frozen.py ../code/linked.py"""
    watched.run("sh", "-c", f"{script}\n{script}")

    asked = ["module.py", "sourced.sh", "tool", "by-bash", "by-python", "../code/linked.py"]
    assert watched.asked(Topic.LOADS_CODE) == asked


def test_a_refused_call_is_not_made(watched):
    precious = watched.write("precious", "kept")
    watched.write("tool", "#!/bin/sh\necho ran", 0o755)
    watched.answer = lambda question: Answer.REFUSE if question.path.endswith(("precious", "tool")) else None
    output = watched.run("sh", "-c", "echo > precious; echo > new; mv new precious; ./tool; true")

    assert (output.count("Permission denied"), precious.read_text()) == (3, "kept")
    assert watched.uses() == {"new": Use.CREATED}


def test_only_writes_to_the_host_are_asked_about(watched):
    watched.write("database")
    (watched.code / "out").symlink_to(watched.host)
    (watched.code / "link").symlink_to(watched.write("target"))
    watched.run(
        "sh",
        "-c",
        "echo > new; echo > new; echo >> database; : <> database; cd ../code; echo > mine; echo > out/through;"
        "echo > ../own/mine; mv mine link",
    )
    assert watched.asked(Topic.WRITES) == ["new", "../code/out/through"]


def test_a_call_that_fails_at_a_mount_is_repeated_or_done_as_the_agent_says(watched, compiled):
    source = """
    #include <errno.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    int rename(const char *old, const char *name) { return errno = EXDEV, -1; }
    int rmdir(const char *name) { return errno = EBUSY, -1; }
    int creat(const char *name, unsigned mode) {
        return access("cleared", F_OK) ? errno = EROFS, -1 : syscall(SYS_openat, -100, name, 0101, mode);
    }"""
    mounts = compiled("mounts.so", "-shared", "-fPIC", source=source)
    source = """
    #include <assert.h>
    #include <errno.h>
    #include <fcntl.h>
    #include <stdio.h>
    #include <sys/stat.h>
    #include <unistd.h>
    int main(void) {
        assert(creat("file", 0600) >= 0 && !rename("file", "moved") && !errno);
        assert(rename("moved", "unanswered") && errno == EXDEV);
        assert(mkdir("point", 0700) && !rmdir("point") && !mkdir("point", 0700));
    }"""
    (watched.host / "point").mkdir()

    def answer(question):
        if question.topic == Topic.IS_READ_ONLY:
            return watched.write("cleared") and Answer.RETRY
        if question.topic == Topic.CANNOT_RENAME and question.path.endswith("moved"):
            return os.rename(question.origin, question.path) or Answer.DONE
        return Answer.DONE if question.topic in (Topic.CANNOT_REMOVE, Topic.CANNOT_MAKE) else None

    watched.answer = answer
    watched.run(compiled("program", mounts, source=source))
    assert watched.uses()["moved"] == Use.CREATED


def test_an_error_in_an_answerer_is_one_warning_and_the_program_goes_on(watched, capsys):
    watched.answer = lambda question: 1 / 0
    watched.run("touch", "a", "b")

    assert watched.uses() == {"a": Use.CREATED, "b": Use.CREATED}
    assert capsys.readouterr().err.count("ZeroDivisionError") == 1


def test_more_processes_than_slots_all_get_their_own_answers(watched):
    watched.answer = lambda question: Answer.REFUSE if int(os.path.basename(question.path)) % 2 else None
    watched.python(
        """
        import threading
        together = threading.Barrier(150)
        for index in range(150):
            threading.Thread(target=lambda name=str(index): (together.wait(), open(name, "w"))).start()
        """
    )
    assert sorted(map(int, os.listdir(watched.host))) == list(range(0, 150, 2))


def test_an_answerer_stops_the_program_before_its_call_and_fails_the_run_with_a_cause(node):
    with open(node.root / "agent/watcher/watch.py", "a") as file:
        file.write(
            "class Strict(Answerer):\n"
            "    def answer(self, question):\n"
            "        raise Stop(f'not {os.path.basename(question.path)}', 'shared_result')\n"
            "ANSWERERS = (Strict,)\n"
        )
    host = node.root / "host"
    host.mkdir()
    source = "try:\n    open('../host/result', 'w')\nfinally:\n    print('went on')"
    node.plan(source, watch=WatchSpec([Area(str(host), Holder.HOST, str(host))], "", True, True, 0, "0000", []))

    assert node.finish(node.start()) == (1, "runpack: not result\n")
    failure = node.report("main.failure")
    assert (failure["cause"], failure["output"], os.listdir(host)) == ("shared_result", "not result", [])
