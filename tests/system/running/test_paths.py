"""Inputs, outputs, mounts, and the paths that nobody declared."""

import json
import time

import pytest

from tests.support.direct import await_record, job_of, recorded, run_project

COPY = """
import os, sys
*sources, target = sys.argv[1:]
os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
with open(target, "a") as file:
    file.write("".join(open(source).read() for source in sources))
"""


def test_each_run_has_its_own_output_behind_the_path_that_the_program_sees_and_all_share_a_mount(lab):
    user = lab.user
    user.write("data/rows", "rows")
    user.write("moved/rows", "moved")
    user.write("home/mark", "x")
    lab.project(
        f"command: main.py {user.dir}/data/rows {user.dir}/exp/result ${{{{ mark }}}} ${{{{ cache }}}}/all\n"
        "inputs: {data: ../data, mark: ~/mark}\noutputs: {exp: ../exp}\nmounts: {cache: $SCRATCH/cache}",
        main="import sys\nfor a, b in (sys.argv[1:3], sys.argv[3:]):\n    open(b, 'a').write(open(a).read())",
    )

    first = lab.build_and_run(env={"SCRATCH": user.dir})
    lab.run("--path", "data=moved", "--path", "exp=in-place")

    assert (first.folder / "output/exp/result").read_text() == "rows"
    assert (user.dir / "in-place/result").read_text() == "moved"
    assert not (user.dir / "exp").exists()
    assert (user.dir / "cache/all").read_text() == "xx"


def test_an_input_is_read_only_and_the_failure_says_so(lab):
    lab.user.write("data/rows", "rows")
    lab.project("command: main.py ${{ data }}/cache\ninputs: {data: ../data}", main=COPY)

    run = run_project(lab, check=False)

    assert recorded(run)["cause"] == "write_to_input"
    assert "for writing, and data that a run only reads is read-only" in run.result.stderr
    assert not (lab.user.dir / "data/cache").exists()


@pytest.mark.parametrize("view", [(), ("--isolated",)])
def test_undeclared_paths_behave_as_with_no_container(lab, view):
    user = lab.user
    user.write("plain/rows", "plain ")
    user.write("corpora/corpus.bin", "prefix ")
    user.write("by-config/rows", "config ")
    user.write("by-variable/rows", "variable ")
    user.write("raw/rows", "linked ")
    user.run("mkdir", "results", "links")
    user.run("ln", "-s", "../raw/rows", "links/rows")
    lab.project(
        main="""
        import json, os, sys
        options = dict(word.split("=") for word in sys.argv[1:])
        sources = [options["--data"] + "/rows", options["corpus"] + ".bin", os.environ["MORE"] + "/rows"]
        sources += [json.load(open(options["--config"]))["data"] + "/rows", options["--links"] + "/rows"]
        os.makedirs(options["--out"])
        open(options["--out"] + "/all", "w").write("".join(open(path).read() for path in [*sources, "data/rows"]))
        open("local.txt", "w").write("stays in work")
        """,
        **{".gitignore": "data/\n", "config.json": json.dumps({"data": f"{user.dir}/by-config"})},
    )
    user.write(lab.root / "data/rows", "ignored")
    built = lab.build(
        "-v",
        *("--env", f"MORE={user.dir}/by-variable", "--", "main.py", "--data=../plain", "--config=config.json"),
        *(f"corpus={user.dir}/corpora/corpus", f"--links={user.dir}/links", f"--out={user.dir}/results/new/deep"),
    )
    assert not (user.dir / "results/new").exists()

    run = lab.run(*view)

    assert (user.dir / "results/new/deep/all").read_text() == "plain prefix variable config linked ignored"
    assert (run.folder / "work/project/local.txt").read_text() == "stays in work"
    assert not (lab.root / "local.txt").exists()
    assert f"{user.dir}/plain (in place and writable" in built.stderr
    assert f"(missing; reached through {user.dir}/results" in built.stderr


def test_a_symlinks_data_and_paths_that_only_the_runs_flags_name_are_mounted(lab):
    lab.user.write("scratch/rows", "linked ")
    later = lab.user.write("later/rows", "outside ")
    lab.project(main=COPY, **{".gitignore": "outputs/\n"})
    lab.user.run("ln", "-s", lab.user.dir / "scratch", lab.root / "data")
    lab.build("--", "main.py", "data/rows")
    lab.user.write(lab.root / "outputs/best.pt", "in the checkout")

    run = lab.run("--isolated", "--", later, "outputs/best.pt", "/runpack/output/copy")

    assert (run.folder / "output/copy").read_text() == "linked outside in the checkout"


def test_a_named_path_that_is_gone_stops_the_run_but_an_unnamed_ignored_one_only_warns(lab):
    user = lab.user
    user.write("named/rows", "rows")
    user.run("mkdir", "results")
    lab.project(main=COPY, **{".gitignore": "extra/\n"})
    user.write(lab.root / "extra/file.bin", "")
    lab.build("--", "main.py", user.dir / "named/rows", user.dir / "results/copy")
    user.run("rm", "-r", lab.root / "extra")
    user.run("mv", "named", "moved")

    assert "--path rows=NEW_PATH" in lab.refusal()
    assert "extra is not on this machine" in lab.run("--path", "rows=moved/rows").result.stderr
    assert (user.dir / "results/copy").read_text() == "rows"
    user.run("rm", "-r", "results")
    assert f"the folder for {user.dir}/results/copy is missing" in lab.refusal("--path", "rows=moved/rows")


def test_two_live_runs_cannot_write_into_one_folder(slurm_lab):
    slurm_lab.project("command: probe.py\noutputs: {exp: exp}")
    first = slurm_lab.build_and_submit("--path", f"exp={slurm_lab.user.dir}/shared", "--sbatch=--hold")

    assert f"run {recorded(first)['id']} is writing to" in slurm_lab.refusal("--path", "exp=shared")
    slurm_lab.user.runpack("cancel", first.folder)
    await_record(first)
    assert job_of(slurm_lab.submit("--path", "exp=shared", "--sbatch=--hold"))


def test_from_continues_another_runs_outputs_with_new_code_and_leaves_them_unchanged(lab):
    program = """
    for path in ("/runpack/output/log", "exp/log", "beside-the-code"):
        open(path, "a").write("{}")
    import os
    print("found a link") if os.path.islink("last") else os.symlink("beside-the-code", "last")
    os.system("test -e a || touch -d 2001-01-01 a /runpack/output/a")
    """
    lab.project("command: main.py\noutputs: {exp: exp}", main=program.format("old "))
    first = run_project(lab)
    lab.user.write(lab.root / "main.py", program.format("new").replace("\n    ", "\n"))

    second = run_project(lab, "--from", recorded(first)["id"][:6])

    for path in ("output/log", "output/exp/log", "work/project/beside-the-code"):
        assert (first.folder / path).read_text() == "old "
        assert (second.folder / path).read_text() == "old new"
    assert "found a link" in second.log
    assert recorded(second)["parent"] == recorded(first)["id"]
    for copy in ("output/a", "work/project/a"):  # or a purge by access time would take it at once
        status = (second.folder / copy).stat()
        assert status.st_mtime < time.time() - 10**8 < status.st_atime


def test_a_step_cannot_swap_its_output_for_a_host_folder(lab):
    lab.user.write("private/notes", "private")
    lab.project(
        """
        outputs: {exp: exp}
        steps:
          - {name: swap, command: [bash, -c, 'cd $RUNPACK_OUTPUT && mv exp old && ln -s ../../private exp']}
          - {name: read, command: cat exp/notes}
        """
    )

    run = run_project(lab, check=False)

    assert run.result.returncode != 0 and recorded(run)["attempts"]
    assert "private" not in run.log.split()


def test_moving_a_folder_moves_the_files_that_are_named_inside_it(lab):
    user = lab.user
    user.write("old/rows", "old"), user.write("new/rows", "new")
    lab.project(main="import sys; print('read', open(sys.argv[1]).read())")

    run = run_project(lab, "--path", "old=../new", "--", "main.py", user.dir / "old/rows", user.dir / "old")

    assert "read new" in run.log


def test_files_and_processes_that_a_program_leaves_behind_are_named(lab):
    await_exec = "until grep -q sleep /proc/$!/comm; do :; done"  # before that, the child has the shell's name
    program = f"cd /; echo weights > tmp/model.pt; sleep 100 >/dev/null 2>&1 & {await_exec}"

    log = run_project(lab.project(), "--", "bash", "-c", program).log

    assert "removed with files such as model.pt" in log and "left sleep running" in log


def test_what_is_named_behind_a_linked_output_folder_is_read(lab):
    user = lab.user
    for name in ("best.pt", "last.pt", "corpus.bin", "corpus.idx"):
        user.write(f"scratch/{name}", f"{name} ")
    read = "import sys; a, b, c = sys.argv[1:]; print(*(open(name).read() for name in (a, b, c + '.bin')), sep='')"
    lab.project(main=read)
    for link, target in {"checkpoints": "", "outputs": "", "last.ckpt": "last.pt"}.items():
        user.run("ln", "-s", user.dir / "scratch" / target, lab.root / link)

    run = run_project(lab, "--isolated", "--", "main.py", "checkpoints/best.pt", "last.ckpt", "outputs/corpus")

    assert "best.pt last.pt corpus.bin" in run.log


def test_only_an_index_makes_a_prefix_of_a_name_in_an_output_folder(lab):
    lab.project(main="import os, sys; print(sorted(os.listdir('outputs'))); os.mkdir(sys.argv[1])")
    for name in ("run1.log", "corpus.bin", "corpus.idx"):
        lab.user.write(lab.root / "outputs" / name, "")
    lab.build("--", "main.py", "outputs/run1")

    assert "['corpus.bin', 'corpus.idx']" in lab.run("--isolated", "--", "outputs/corpus").log
    assert not (lab.root / "outputs/run1").exists()


def test_a_run_folder_that_was_moved_has_its_own_outputs_with_it(lab):
    user = lab.user
    lab.project("command: main.py ${{ text }} ${{ exp }}/all\nparams: {text: a}\noutputs: {exp: ../exp}", main=COPY)
    for name in "abc":
        user.write(lab.root / name, name)
    user.runpack("run", "--thin", "-o", lab.bundle, "--run-dir", "../mine", cwd=lab.root)
    user.run("mv", "mine", "mine.v1")
    user.runpack("run", lab.bundle, "--run-dir", "mine", "--set", "text=b")

    continued = lab.run("--from", "mine.v1", "--set", "text=c")
    apart = lab.submit("--dry-run", "--from", "mine.v1", "--path", "exp=new")

    assert (continued.folder / "output/exp/all").read_text() == "ac"
    assert f"--from copies nothing into {user.dir}/new" in apart.result.stderr
