"""A reproduction never writes where the original wrote, and never sees what the original left there."""

from tests.support.experiments import drift, snapshot

# Like a real trainer, it does nothing if it finds its own checkpoint.
RESUMING = """\
import pathlib, sys
source, out = map(pathlib.Path, sys.argv[1:])
out.mkdir(parents=True, exist_ok=True)
if not (out / "model.bin").exists():
    files = sorted(source.parent.glob(source.name + ".*"))
    (out / "model.bin").write_text(" ".join(f"{file.name}:{file.read_text()[:3]}" for file in files))
"""
OVERWRITING = "import pathlib, sys; pathlib.Path(sys.argv[1], 'model.bin').write_text('new')"


def test_an_absolute_output_folder_beside_the_data_gets_a_private_stand_in(lab):
    lab.user.write("scratch/corpus.bin", "big" * 100_000)
    lab.user.write("scratch/corpus.idx", "idx")
    scratch = lab.dir / "scratch"
    original = lab.run_project(
        {"job.py": RESUMING}, "--isolated", "--", "python", "job.py", scratch / "corpus", scratch / "runs/one"
    )
    assert original["written"] == {"one": {"added": 1, "replaced": []}}
    assert (scratch / "runs/one/model.bin").read_text() == "corpus.bin:big corpus.idx:idx"
    before = snapshot(scratch)

    result = lab.ask("reproduce", original["id"])

    assert (result["files"], result["drift"]) == ({"paths/one/one/model.bin": "same"}, [])
    assert lab.ask("reproduce", result["id"])["verdict"] == "identical"
    lab.user.runpack("resume", result["id"], "--force")
    assert snapshot(scratch) == before


def test_results_written_into_the_data_folder_are_hidden_from_the_reproduction(lab):
    data = lab.user.write("data/corpus.bin", "big" * 100_000).parent
    job = RESUMING.replace(
        "map(pathlib.Path, sys.argv[1:])", "(pathlib.Path(sys.argv[1], n) for n in ('corpus', 'out'))"
    )
    original = lab.run_project({"job.py": job}, "--", "python", "job.py", data)
    before = snapshot(data)

    assert lab.ask("reproduce", original["id"])["files"] == {"paths/data/out/model.bin": "same"}
    assert snapshot(data) == before

    lab.user.write("data/corpus.bin", "BIG" * 100_000)
    changed = lab.ask("reproduce", original["id"], code=1)
    assert changed["verdict"] == "different" and f"changed: {data}/corpus.bin" in drift(changed)["data"]


def test_a_file_that_the_original_overwrote_is_absent_unless_its_old_content_is_named(lab):
    out = lab.user.write("out/model.bin", "old").parent
    first = lab.run_project({"job.py": OVERWRITING}, "--isolated", "--", "python", "job.py", out)
    second = lab.run()
    before = snapshot(out)

    result = lab.ask("reproduce", first["id"])
    assert (result["verdict"], result["drift"]) == ("identical", [])
    assert "overwrote model.bin" in result["notes"][0] and "--path out=" in result["notes"][0]
    lab.user.run("mkdir", "empty")
    assert lab.ask("reproduce", first["id"], "--path", "out=empty")["files"] == {"paths/out/model.bin": "same"}
    assert lab.ask("reproduce", second["id"])["verdict"] == "identical"  # it wrote the same bytes again
    assert snapshot(out) == before and not snapshot(lab.dir / "empty")


def test_paths_that_flags_named_are_private_too(lab):
    lab.user.write("scratch/other", "")
    recipe = """
    command: python job.py ${{ ckpt }}/x ${{ out }} ${{ ckpt }}
    params: {out: here}
    outputs: {ckpt: ../ckpt}
    """
    job = RESUMING.replace("sys.argv[1:]", "sys.argv[1:3]") + OVERWRITING.replace("argv[1]", "argv[3]")
    lab.build({"job.py": job, "runpack.yaml": recipe}, "--thin")
    original = lab.run("--set", f"out={lab.dir}/scratch/out", "--path", "ckpt=scratch/kept")
    before = snapshot(lab.dir / "scratch")

    result = lab.ask("reproduce", original["id"])

    assert result["files"] == {"output/ckpt/model.bin": "same", "paths/out/out/model.bin": "same"}
    assert snapshot(lab.dir / "scratch") == before


def test_a_folder_too_large_to_fingerprint_is_still_protected_and_its_changes_are_told(lab):
    huge = lab.user.write("huge/first", "").parent
    for number in range(10_001):
        (huge / str(number)).touch()
    job = "import os, sys; os.environ.get('WRITE') and open(sys.argv[1] + '/new', 'w'); open('done', 'w')"
    built = lab.build({"job.py": job}, "--thin", "--isolated", "--", "python", "job.py", huge)
    assert "not fingerprinted" in built.stderr and "--input huge=" in built.stderr
    reading = lab.run()

    failed = lab.ask("reproduce", reading["id"], "--env", "WRITE=1", code=1)
    assert failed["state"] == "failed" and not (huge / "new").exists()

    writing = lab.run("--env", "WRITE=1")
    written = (huge / "new").stat().st_ctime_ns
    assert lab.ask("reproduce", writing["id"])["files"]["paths/huge/new"] == "same"
    assert (huge / "new").stat().st_ctime_ns == written

    lab.user.write("huge/9999", "edited")
    assert "9999" in drift(lab.ask("reproduce", reading["id"]))["data"]


def test_a_mount_is_never_changed_and_a_file_that_the_original_appended_to_starts_as_it_did(lab):
    shared = lab.user.write("shared/all.txt", "earlier\n").parent
    lab.user.write("shared/table.bin", "t" * 100_000)
    job = "import sys; open(sys.argv[1] + '/all.txt', 'a').write(open(sys.argv[1] + '/table.bin').read(3))"
    original = lab.run_project(
        {"job.py": job}, "--mount", f"shared={shared}", "--", "python", "job.py", "${{ shared }}"
    )
    before = snapshot(shared)

    result = lab.ask("reproduce", original["id"])

    assert (result["files"], result["drift"], result["notes"]) == ({"paths/shared/all.txt": "same"}, [], [])
    assert snapshot(shared) == before and (shared / "all.txt").read_text() == "earlier\nttt"


def test_a_librarys_cache_and_a_folder_that_the_site_names_are_not_changed_either(lab):
    cache, out = lab.user.write("cache/model", "weights").parent, lab.user.write("out/other", "").parent
    (cache / "many").mkdir()
    for number in range(5_001):
        (cache / "many" / str(number)).touch()
    job = """
import os, time
cache = os.environ["TORCH_HOME"]
open(cache + "/last-used", "w").write(str(time.time()))
open(os.environ["OUT"] + "/result", "w").write(open(cache + "/model").read() + str(len(os.listdir(cache + "/many"))))
"""
    lab.build(
        {"job.py": job}, "--thin", "--mount", f"torch={cache}", "--env", "TORCH_HOME=${{ torch }}", "--", "job.py"
    )
    original = lab.run("--site", lab.user.write("site.yaml", f"env: {{OUT: {out}}}"))
    before = snapshot(cache) | snapshot(out)

    assert lab.ask("reproduce", original["id"])["files"] == {"paths/out/result": "same"}
    assert snapshot(cache) | snapshot(out) == before and (out / "result").read_text() == "weights5001"


def test_a_link_to_the_latest_results_is_left_out_of_the_stand_in(lab):
    job = """import os, sys
os.chdir(sys.argv[1])
name = f"run{len([n for n in os.listdir() if n.startswith('run')])}"
os.mkdir(name)
open(f"{name}/model.bin", "w").write(name)
os.symlink(name, "next")
os.replace("next", "latest")
"""
    shared = lab.user.write("shared/notes.bin", "").parent
    lab.user.write("shared/run0/model.bin", "run0")
    lab.user.run("ln", "-s", "run0", "shared/latest")
    second, before = lab.run_project({"job.py": job}, "--", "python", "job.py", shared), snapshot(shared)

    assert lab.ask("reproduce", second["id"])["verdict"] == "identical"
    assert snapshot(shared) == before
