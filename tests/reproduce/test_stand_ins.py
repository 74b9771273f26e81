"""A reproduction never writes where the original wrote, and never sees what the original left there."""

from tests.reproduce.lab import drift, snapshot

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
    lab.build({"job.py": RESUMING}, "--", "python", "job.py", scratch / "corpus", scratch / "runs/one")
    original = lab.run()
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
    lab.build({"job.py": job}, "--", "python", "job.py", data)
    original = lab.run()
    before = snapshot(data)

    assert lab.ask("reproduce", original["id"])["files"] == {"paths/data/out/model.bin": "same"}
    assert snapshot(data) == before

    lab.user.write("data/corpus.bin", "BIG" * 100_000)
    changed = lab.ask("reproduce", original["id"], code=1)
    assert changed["verdict"] == "different" and "changed: corpus.bin" in drift(changed)["data"]


def test_a_folder_whose_old_content_was_overwritten_needs_a_declaration(lab):
    out = lab.user.write("out/model.bin", "old").parent
    lab.build({"job.py": OVERWRITING}, "--", "python", "job.py", out)
    first, second = lab.run(), lab.run()
    before = snapshot(out)

    message = lab.refusal("reproduce", first["id"])
    assert "model.bin was overwritten" in message and "--output out=" in message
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
    lab.build({"job.py": job, "runpack.yaml": recipe})
    original = lab.run("--set", f"out={lab.dir}/scratch/out", "--path", "ckpt=scratch/kept")
    before = snapshot(lab.dir / "scratch")

    result = lab.ask("reproduce", original["id"])

    assert result["files"] == {"output/ckpt/model.bin": "same", "paths/out/out/model.bin": "same"}
    assert snapshot(lab.dir / "scratch") == before


def test_a_huge_undeclared_folder_is_not_fingerprinted_and_is_only_read(lab):
    huge = lab.user.write("huge/first", "").parent
    for number in range(10_001):
        (huge / str(number)).touch()
    job = "import os, sys; os.environ.get('WRITE') and open(sys.argv[1] + '/new', 'w'); open('done', 'w')"
    built = lab.build({"job.py": job}, "--", "python", "job.py", huge)
    assert "not fingerprinted" in built.stderr and "--input huge=" in built.stderr
    reading = lab.run()

    failed = lab.ask("reproduce", reading["id"], "--env", "WRITE=1", code=1)
    assert failed["state"] == "failed" and not (huge / "new").exists()
    assert "too large" in lab.refusal("reproduce", lab.run("--env", "WRITE=1")["id"])
