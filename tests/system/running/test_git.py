"""A program that asks git about its code gets the answers that it got on the host."""

import shutil

from tests.support.direct import recorded

ASK = """
git rev-parse HEAD --abbrev-ref HEAD --show-toplevel
git diff-index --quiet HEAD -- main.py && echo "main.py is clean"
git status --porcelain
git diff HEAD
git log -1 --format=%s
git -C vendor rev-parse HEAD
git status >/dev/null
echo 1 >"${RUNPACK_OUTPUT:-..}/result"
"""


def test_git_answers_as_on_the_host_once_the_checkout_is_gone(lab):
    user = lab.user
    lab.project(main="", **{"ask.sh": ASK, "edited.txt": "old\n"})
    user.run("mv", user.project({"lib.py": ""}, name="vendor"), lab.root)
    user.write(lab.root / "edited.txt", "new\n")
    user.write(lab.root / "untracked.py", "")
    on_host = user.run("bash", "ask.sh", cwd=lab.root).stdout
    lab.build("--", "bash", "ask.sh")
    shutil.rmtree(lab.root)

    run = lab.run()

    assert run.log == on_host and "main.py is clean" in on_host and "+new" in on_host
    assert list(recorded(run)["outputs"]) == ["output/result"]
    assert user.runpack("shell", lab.bundle, "--", "bash", "ask.sh").stdout == on_host
