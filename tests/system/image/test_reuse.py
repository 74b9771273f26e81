"""The same files give the same image, and only what changed is packed again."""

import os

import pytest

from runpack.bundle.image import LAYER_MARKER
from tests.stack import account


def test_using_a_venv_does_not_change_its_image(builder, user):
    builder.install(builder.venv(), "package")
    first = builder.freeze()
    assert builder.freeze().tasks == []
    user.run("python", "-c", "import package")
    assert list(user.dir.glob("venv/**/package/__pycache__/*.pyc"))
    used = builder.freeze()
    assert (used.tasks, used.image) == ([], first.image)

    user.env["RUNPACK_HOME"] = str(account.make_folder(user.dir / "empty"))
    afresh = builder.freeze()
    assert "base" in afresh.tasks
    assert afresh.image == first.image


def test_a_small_install_repacks_only_the_small_layer(builder, user):
    site = builder.venv()
    builder.install(site, "large")
    user.write(site / "large/weights", bytes(30_000_000))
    assert "large" in builder.freeze().tasks
    builder.install(site, "small")
    frozen = builder.freeze()
    assert frozen.tasks == ["environment"]
    assert builder.python(frozen.image, "import large, small; print(large.version, small.version)") == "1.0 1.0"


def test_files_that_were_only_written_or_linked_again_repack_nothing(builder, user):
    site = builder.venv()
    builder.install(site, "package")
    first = builder.freeze().image
    builder.install(site, "package")
    os.link(site / "package/__init__.py", user.dir / "of-another-environment")
    again = builder.freeze()
    assert (again.tasks, again.image) == ([], first)


def test_the_four_costliest_packages_get_layers_and_their_namesakes_lose_nothing(builder, user):
    site = builder.venv()
    large = ["a", "a.libs", "a-b"]
    for name in large:
        user.write(site / name / "weights", bytes(11_000_000))
    user.write(site / "a0/weights", bytes(10_500_000))
    user.write(site / "code/long.py", "#" * 6_000_000)
    user.write(site / "a.py", "")
    user.write(site / "a_small/file", "")
    image = builder.freeze().image

    assert {layer.name for layer in image.layers} - {"python"} == {"environment", "code", *large}
    listing = ("find", site, "-type", "f", "!", "-name", "*.pyc", "!", "-name", LAYER_MARKER, "-printf", "%P %s\\n")
    assert sorted(builder.run(image, *listing).splitlines()) == sorted(user.run(*listing).stdout.splitlines())


def test_an_edit_to_the_last_of_many_files_is_frozen(builder, user):
    site = builder.venv()
    files = [user.write(site / f"many/{number:04}.txt", "old") for number in range(1200)]
    builder.freeze()
    files[-1].write_text("new")
    assert builder.run(builder.freeze().image, "cat", files[-1]) == "new"


@pytest.mark.parametrize(
    ("listing", "line"),
    [("a-1.dist-info/RECORD", "{},,\r\n"), ("a-1.egg-info/installed-files.txt", "../{}\n")],
)
def test_only_what_the_installer_compiled_is_reused(builder, user, listing, line):
    site = builder.venv()
    for name in ("listed", "gained"):
        user.write(site / f"{name}.py", "origin = 'source'\n")
    user.run("python", "-m", "compileall", site)
    gained, listed = sorted(site.glob("__pycache__/*.pyc"))
    for cache in (gained, listed):
        cache.write_bytes(cache.read_bytes().replace(b"source", b"cached"))
    user.write(site / listing, line.format("listed.py") + line.format(listed.relative_to(site)))

    code = "import listed, gained; print(listed.origin, gained.origin)"
    assert builder.python(builder.freeze().image, code) == "cached source"


def test_an_edit_that_keeps_size_and_time_is_frozen(builder, user):
    module = user.write(builder.venv() / "module.py", "x = 1\n")
    user.run("python", "-c", "import module")
    builder.freeze()
    before = module.stat()
    module.write_text("x = 2\n")
    os.utime(module, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert builder.python(builder.freeze().image, "import module; print(module.x)") == "2"

    user.write(module, "x = 3\n")
    image = builder.freeze(env={"LINK_WHILE_PACKING": module}).image  # as by another `uv sync`
    assert builder.python(image, "import module; print(module.x)") == "3"


def test_a_blob_that_left_the_store_is_packed_again(builder):
    builder.venv()
    first = builder.freeze().image
    builder.path(first.layers[-1].blob).unlink()
    again = builder.freeze()
    assert (again.tasks, again.image) == (["environment"], first)


def test_a_venv_with_no_bytecode_compiles_nothing_in_the_container(builder, user):
    site = builder.venv()
    builder.install(site, "package")
    user.write(site / "package/template.py", "not {{ python }} at all")
    code = """
import importlib.machinery
importlib.machinery.SourceFileLoader.source_to_code = None
import package, decimal
print(package.version)
"""
    assert builder.python(builder.freeze().image, code) == "1.0"
    assert not list(site.rglob("*.pyc"))


def test_a_file_that_changes_while_it_is_packed_stops_the_build(builder, user):
    module = user.write(builder.venv() / "module.py", "x = 1\n")
    error = builder.refusal(env={"WRITE_WHILE_PACKING": module})
    assert f"{module} changed while it was being packed" in error
    assert builder.python(builder.freeze().image, "import module; print(module.x)") == "2"


def test_an_install_during_the_build_stops_it(builder):
    error = builder.refusal(env={"WRITE_WHILE_PACKING": builder.venv() / "late-1.0.egg-info"})
    assert "packages were installed or removed" in error


def test_an_unreadable_file_is_named(builder, user):
    file = user.write(builder.venv() / "data.bin", "x", 0o000)
    assert f"cannot read {file}" in builder.refusal()
