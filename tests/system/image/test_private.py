"""An environment's secrets are in no layer, and its packages keep working."""

from tests.support.trees import PRIVATE_KEY
from tests.system.image.builder import CANARY


def test_a_venv_loses_what_its_owner_added_and_keeps_what_packages_ship(builder, user, apptainer, tmp_path):
    site, venv = builder.venv(), user.dir / "venv"
    user.write(venv / "bin/activate", (venv / "bin/activate").read_text() + f"export KAGGLE_KEY={CANARY}\n")
    user.write(venv / "pip.conf", f"[global]\nindex-url = https://me:{CANARY}@lab.test/simple\n", 0o644)
    private = [user.write(venv / name, CANARY, 0o644) for name in (".netrc", "etc/token.json")]
    private += [user.write(venv / "notes.txt", CANARY, 0o600), user.write(site / "package/.env", CANARY, 0o644)]
    private += [user.write(venv / "bin/setenv.sh", f"export DB_PASSWORD={CANARY}", 0o700)]
    private += [user.write(site / "my_login.py", f'DB_PASSWORD = "{CANARY}"', 0o600)]
    shipped = {"token.py": "x = 1", "secrets.py": "", "test.pem": PRIVATE_KEY, "credentials.json": "{}", "table": "7"}
    builder.install(site, "package")
    for name, content in shipped.items():
        user.write(site / "package" / name, content, 0o644)
    user.write(site / "package-1.0.dist-info/RECORD", "".join(f"package/{name},,\n" for name in shipped))
    assert builder.freeze().permissions == 0o444
    (site / "package/table").chmod(0o600)

    frozen = builder.freeze()
    assert builder.files_with_canary(apptainer, frozen, tmp_path) == []
    assert (set(frozen.private), frozen.permissions) == (set(map(str, private)), 0o400)
    assert all(str(file) in "".join(frozen.notes) for file in [*private, venv / "pip.conf"])
    assert "sets KAGGLE_KEY" in frozen.warnings[0]
    assert builder.run(frozen.image, "cat", *(site / "package" / name for name in shipped)) == "".join(shipped.values())
    script = f'KAGGLE_KEY=passed; . {venv}/bin/activate; echo "$KAGGLE_KEY"'
    assert builder.run(frozen.image, "bash", "-c", script) == "passed"


def test_an_untouched_venv_made_under_umask_077_is_frozen_whole_and_quietly(builder, user):
    builder.install(builder.venv(), "package")
    user.write("venv/share/table.txt", "7")
    user.run("chmod", "-R", "go-rwx", "venv")
    frozen = builder.freeze()
    assert (frozen.private, frozen.notes, frozen.warnings, frozen.permissions) == ([], [], [], 0o400)


def test_a_library_that_is_opened_by_name_is_frozen_from_a_large_module(builder, user):
    builder.venv()
    library = builder.library("module/libplugin.so", "int answer(void) { return 42; }")
    user.run("truncate", "-s", "300M", "module/libhuge.so")
    image = builder.freeze(env={"LD_LIBRARY_PATH": str(library.parent)}).image
    library.unlink()
    assert builder.python(image, "import ctypes; print(ctypes.CDLL('libplugin.so').answer())") == "42"
