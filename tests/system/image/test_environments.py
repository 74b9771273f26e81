"""Each kind of environment runs after its files are gone from the host."""

import json
import shutil

from runpack.bundle.image import LAYER_MARKER
from tests.stack import account, tools
from tests.system.image.builder import CANARY

STDLIB = """
import sqlite3, ssl, sys
print(sys.prefix, ssl.create_default_context().cert_store_stats()["x509"] > 50)
"""


def test_a_conda_environment_keeps_its_activation_but_no_secret(builder, user, apptainer, conda_prefix, tmp_path):
    channel = f"https://conda.invalid/t/6{CANARY}/lab"
    record = {"name": "lab", "version": "2", "build": "0", "channel": channel, "url": f"{channel}/lab.conda"}
    files = {
        "conda-meta/lab-2-0.json": json.dumps(record),
        "conda-meta/state": json.dumps({"env_vars": {"DB_PASSWORD": f'1"é{CANARY}', "MODE": "a b"}}),
        "envs/other/file": "",
        "etc/conda/env_vars.d/lab.json": json.dumps({"LAB_TOKEN": f"2{CANARY}"}),
        "etc/lab/value": f"3{CANARY}",
        "etc/conda/activate.d/lab.sh": f"""
            export API_KEY='4 {CANARY}' HF_TOKEN=$(cat "$CONDA_PREFIX/etc/lab/value")
            export DSN="user=me $API_KEY" INDEX=https://me:5{CANARY}@lab.test
            export TOOL_HOME="$CONDA_PREFIX/tool"; echo noise
        """,
    }
    for name, content in files.items():
        user.write(conda_prefix / name, content)
    user.env |= {"CONDA_PREFIX": str(conda_prefix), "PATH": f"{conda_prefix}/bin:{user.env['PATH']}"}
    frozen = builder.freeze(env={"OF_THE_SHELL": "1"})
    shutil.rmtree(conda_prefix)

    script = 'python -c "$0"; echo "$TOOL_HOME|$MODE|$HF_TOKEN|$OF_THE_SHELL"'
    script += '; test -e "$CONDA_PREFIX/envs" || echo alone'
    lines = builder.run(frozen.image, "bash", "-c", script, STDLIB).splitlines()
    assert lines == [f"{conda_prefix} True", f"{conda_prefix}/tool|a b||", "alone"]
    assert builder.files_with_canary(apptainer, frozen, tmp_path) == []
    assert ["lab", "2", "0", "https://conda.invalid/lab"] in map(str.split, frozen.conda_list.splitlines())
    assert "@ file:" not in frozen.requirements
    assert len(frozen.warnings) == 6 and "HF_TOKEN" in "".join(frozen.warnings)
    assert frozen.private == [f"{conda_prefix}/etc/lab/value"]


def test_a_venv_takes_only_the_interpreter_of_a_base_python_behind_a_symlink(builder, user, conda_prefix):
    builder.install(conda_prefix / "lib/python3.12/site-packages", "unrelated")
    user.run("ln", "-s", conda_prefix, "cpython-3.12")
    builder.venv(python=user.dir / "cpython-3.12/bin/python3")
    user.write("venv/pyvenv.cfg", f"home = {user.dir}/cpython-3.12/bin\ninclude-system-site-packages = false\n")
    image = builder.freeze().image
    for folder in (conda_prefix, user.dir / "venv"):
        shutil.rmtree(folder)
    assert builder.python(image, STDLIB) == f"{user.dir}/venv True"
    assert builder.run(image, "find", conda_prefix, "-name", "unrelated", "-o", "-name", "conda-meta") == ""


def test_a_venv_with_system_site_packages_has_those_of_its_base(builder, user, conda_prefix):
    base_site = conda_prefix / "lib/python3.12/site-packages"
    builder.install(base_site, "shared")
    builder.install(base_site, "both", "1.0")
    builder.install(builder.venv("venv", "--system-site-packages", python=conda_prefix / "bin/python"), "both", "2.0")
    builder.install(user.home / ".local/lib/python3.12/site-packages", "personal")
    state = user.write(conda_prefix / "conda-meta/state", json.dumps({"env_vars": {"MODE": "a b"}}))
    frozen = builder.freeze()
    shutil.rmtree(conda_prefix)
    assert builder.python(frozen.image, "import shared, both; print(shared.version, both.version)") == "1.0 2.0"
    assert {"both==2.0", "shared==1.0"} <= set(frozen.requirements.split())
    assert "personal" not in frozen.image.packages
    assert "personal" in frozen.warnings[0]
    assert str(state) in frozen.settings_files


def test_a_modules_python_starts_without_its_library_path(builder, user, conda_prefix):
    shutil.rmtree(conda_prefix / "conda-meta")
    python, libraries = conda_prefix / "bin/python3.12", conda_prefix / "lib"
    main = "int Py_BytesMain(int, char **); int main(int n, char **v) { return Py_BytesMain(n, v); }"
    user.run("gcc", "-xc", "-", f"-L{libraries}", "-lpython3.12", "-o", "python", input=main)
    (user.dir / "python").replace(python)
    assert user.run(python, "-V", check=False).returncode == 127
    user.env |= {"LD_LIBRARY_PATH": str(libraries), "PATH": f"{python.parent}:{user.env['PATH']}"}
    alone = builder.freeze().image
    builder.venv(python=python)
    under_venv = builder.freeze().image
    shutil.rmtree(conda_prefix)
    for image in (alone, under_venv):
        assert builder.start(image, "sh", "-c", '"$0" -I -S -c "import ssl; print(1)"', image.python) == "1\n"


def test_a_venv_is_frozen_under_each_of_its_odd_names(builder, user):
    real = account.make_folder(user.dir / "a b, c:d")
    user.run("ln", "-s", real, "short")
    builder.install(builder.venv("short/venv"), "package")
    user.write("short/venv/bin/tool", f"#!{user.dir}/short/venv/bin/python\nimport package; print('ran')", 0o700)
    user.activate(real / "venv")
    image = builder.freeze().image
    shutil.rmtree(real)
    [layer] = [layer for layer in image.layers if layer.name == "environment"]
    assert layer.mount_points == (f"{real}/venv", f"{user.dir}/short/venv", "/.runpack/environment")
    assert builder.run(image, "cat", *(f"{name}/{LAYER_MARKER}" for name in layer.mount_points)) == layer.marker * 3
    assert builder.run(image, "tool") == "ran"
    assert builder.python(image, "import package; print(package.version)") == "1.0"


def test_links_out_of_a_venv_are_replaced_by_their_files(builder, user):
    site = builder.venv()
    long_name = "n" * 200
    user.run("ln", "-s", user.write("cache/one.py", "x = 1"), site)
    user.run("ln", "-s", user.write(f"cache/two/{long_name}.py", "x = 2").parent, site)
    user.run("ln", "-s", f"{long_name}.py", "cache/two/__init__.py")
    user.run("ln", "-s", "../two", "cache/two/loop")
    user.run("ln", "-s", user.write("home/private", "").parent, site)
    image = builder.freeze().image
    shutil.rmtree(user.dir / "cache")
    code = f"import one, two, os; print(one.x, two.x, os.path.exists('{site}/home/private'))"
    assert builder.python(image, code) == "1 2 False"


def test_code_inside_the_venv_is_left_out_but_keeps_its_mount_point(builder, user):
    builder.venv()
    source = user.write("venv/src/package/module.py", "").parent
    assert builder.run(builder.freeze("host", source).image, "find", source) == str(source)


def test_requirements_keep_origins_and_lose_tokens(builder, user):
    site = builder.venv()
    vcs = {"url": "https://me:hunter2@git.invalid/a.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
    builder.install(site, "a", direct_url=vcs)
    builder.install(site, "b", direct_url={"url": "https://files.invalid/b.whl?sig=hunter2", "archive_info": {}})
    builder.install(site, "c", "2.1+cu121", {"url": "file:///build/c", "dir_info": {}})
    builder.install(site, "d", direct_url={"url": "file:///my%20code/d", "dir_info": {"editable": True}})
    clone = user.project({"setup.py": ""}, "venv/src/e")
    user.run("git", "remote", "add", "origin", "https://hunter2@git.invalid/e.git", cwd=clone)
    builder.install(site, "e", direct_url={"url": clone.as_uri(), "dir_info": {"editable": True}})
    commit = user.run("git", "rev-parse", "HEAD", cwd=clone).stdout.strip()
    settings = user.write("venv/pip.conf", "[global]\n")
    frozen = builder.freeze()
    assert frozen.requirements.splitlines() == [
        "a @ git+https://git.invalid/a.git@abc",
        "b @ https://files.invalid/b.whl",
        "c==2.1+cu121",
        "# editable: d==1.0",
        "-e /my code/d",
        "# editable: e==1.0",
        f"-e git+https://git.invalid/e.git@{commit}#egg=e",
    ]
    assert builder.run(frozen.image, "sh", "-c", 'grep -rl hunter2 "$VIRTUAL_ENV" || echo none') == "none"
    assert {str(settings), f"{user.dir}/venv/bin/activate"} <= set(frozen.settings_files)


def test_a_bare_system_python_is_refused_with_the_next_step(builder, user, apptainer):
    error = builder.refusal(env={"PATH": f"{apptainer.program.parent}:/usr/bin"})
    assert "is the system's own" in error
    assert "python3 -m venv" in error


def test_a_venv_made_in_the_code_folder_itself_is_refused(builder, user):
    user.run(tools.PYTHON, "-m", "venv", "--without-pip", "code")
    user.activate(user.dir / "code")
    assert "both the environment and the code" in builder.refusal("host", user.dir / "code")
