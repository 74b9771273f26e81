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
EACH_KIND = """\
import os, pathlib, sys, time
data, runs, shared, out, ckpt = map(pathlib.Path, sys.argv[1:])
for folder in (data / "out", out):
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "model.bin").exists():
        (folder / "model.bin").write_text((data / "corpus.bin").read_text()[:3])
(ckpt / "model.bin").write_text("new")

open(shared / "all.txt", "a").write(open(shared / "table.bin").read(3))

cache = os.environ["TORCH_HOME"]
open(cache + "/last-used", "w").write(str(time.time()))
open(os.environ["OUT"] + "/result", "w").write(open(cache + "/model").read() + str(len(os.listdir(cache + "/many"))))

os.chdir(runs)
name = f"run{len([n for n in os.listdir() if n.startswith('run')])}"
os.mkdir(name)
open(f"{name}/model.bin", "w").write(name)
os.symlink(name, "next")
os.replace("next", "latest")
"""
EACH_KINDS_RECIPE = """
command: python job.py HOST/data HOST/runs ${{ shared }} ${{ out }} ${{ ckpt }}
params: {out: here}
outputs: {ckpt: ../ckpt}
mounts: {shared: HOST/shared, torch: HOST/cache}
env: {TORCH_HOME: "${{ torch }}"}
"""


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


def run_with_each_kind_of_folder(lab, host):
    """Data, runs with a link to the latest, a mount, a library's cache, and folders that flags or the site name."""
    files = dict.fromkeys(["scratch/other", "sites/other", "runs/notes.bin", "cache/many/0"], "")
    files |= {"data/corpus.bin": "big" * 100_000, "runs/run0/model.bin": "run0", "cache/model": "weights"}
    files |= {"shared/all.txt": "earlier\n", "shared/table.bin": "t" * 100_000}
    for name, content in files.items():
        lab.user.write(host / name, content)
    for number in range(1, 5_001):
        (host / f"cache/many/{number}").touch()
    lab.user.run("ln", "-s", "run0", host / "runs/latest")
    lab.build({"job.py": EACH_KIND, "runpack.yaml": EACH_KINDS_RECIPE.replace("HOST", str(host))}, "--thin")
    site = lab.user.write("site.yaml", f"env: {{OUT: {host}/sites}}")
    return lab.run("--site", site, "--set", f"out={host}/scratch/out", "--path", f"ckpt={host}/scratch/kept")


def test_each_kind_of_folder_starts_as_it_did_for_the_original_and_is_not_changed(lab):
    host = lab.dir / "host"
    original = run_with_each_kind_of_folder(lab, host)
    assert [(host / name).read_text() for name in ("shared/all.txt", "sites/result")] == ["earlier\nttt", "weights5001"]
    before = snapshot(host)

    result = lab.ask("reproduce", original["id"])

    results = ["data/out/model.bin", "out/out/model.bin", "shared/all.txt", "sites/result"]
    results += ["runs/run1/model.bin", "runs/latest"]
    assert result["files"] == {f"paths/{name}": "same" for name in results} | {"output/ckpt/model.bin": "same"}
    assert (result["verdict"], result["drift"]) == ("identical", [])
    assert not [note for note in result["notes"] if "all.txt" in note]
    assert snapshot(host) == before

    lab.user.write(host / "data/corpus.bin", "BIG" * 100_000)
    changed = lab.ask("reproduce", original["id"], code=1)
    assert changed["verdict"] == "different" and f"changed: {host}/data/corpus.bin" in drift(changed)["data"]
