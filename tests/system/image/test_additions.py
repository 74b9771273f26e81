"""Requirements, an overlay and an activation script on top of a base."""

import io
import zipfile

from tests.stack import account

BASE_SITE = "usr/lib/python3/dist-packages"


def wheel(team, name, version, *needs):
    content, info = io.BytesIO(), f"{name}-{version}.dist-info"
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(f"{name}.py", f"version = {version!r}\n")
        metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}", *(f"Requires-Dist: {n}" for n in needs)]
        archive.writestr(f"{info}/METADATA", "\n".join(metadata) + "\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return team.write(f"wheels/{name}-{version}-py3-none-any.whl", content.getvalue())


def test_requirements_go_into_a_layer_that_reuses_what_the_base_has(team, small_sif):
    user = team.user
    wheel(team, "setuptools", "999")
    wheel(team, "wheel", "999")
    wheels = wheel(team, "trainer", "1", "setuptools").parent
    user.write(user.home / ".config/pip/pip.conf", f"[global]\nno-index = true\nfind-links = {wheels}\n")
    team.write("requirements.txt", "\ufeff-r more.txt  # shared\r\nwheel==999\r\n")
    team.write("more.txt", "trainer\n")
    image = {"from": str(small_sif), "requirements": "requirements.txt"}
    team.build(image)
    frozen = dict(line.split("==") for line in team.member("requirements.txt").split())
    assert (frozen["trainer"], frozen["wheel"]) == ("1", "999")
    assert frozen["setuptools"] != "999"
    look = "import os, trainer, wheel, setuptools; print(wheel.version, setuptools.__file__); os.system('pip list')"
    output = team.python(look)
    assert f"999 /{BASE_SITE}/setuptools" in output
    assert "trainer" in output, "the base's own commands see the layer"
    assert "Installing" not in team.build(image).stderr

    team.write("more.txt", "absent\n")
    assert "No matching distribution found for absent" in team.refusal(image)


def test_the_layer_follows_all_that_pip_reads(team, small_sif):
    wheels = wheel(team, "trainer", "1").parent
    team.write("requirements.txt", "-r lists/base.txt\n")
    team.write("lists/base.txt", "trainer${LIMIT}\n")
    image = {"from": str(small_sif), "requirements": "requirements.txt"}

    def installed(**env):
        team.build(image, env={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": wheels, "LIMIT": ">0"} | env)
        return team.image()["packages"]["trainer"]

    assert installed() == "1"
    newer = wheel(team, "trainer", "2")
    assert installed() == "2"
    assert installed(LIMIT="<2") == "1"
    team.write("lists/base.txt", f"./wheels/{newer.name}\n")
    assert installed(PIP_FIND_LINKS="") == "2"
    assert team.python("import trainer; print(trainer.version)") == "2"


def test_an_environment_in_an_overlay_is_activated_frozen_and_added_to(team, small_sif, old_singularity):
    user, upper = team.user, account.make_folder(team.user.dir / "overlay/upper")
    account.make_folder(upper.with_name("work"))
    make_venv = ("python3", "-m", "venv", "--without-pip", "--system-site-packages", "/ext3/venv")
    user.run("apptainer", "exec", "--bind", f"{account.make_folder(upper / 'ext3')}:/ext3", small_sif, *make_venv)
    site = next(upper.glob("ext3/venv/lib/*/site-packages"))
    user.write(site / "inner-1.dist-info/METADATA", "Name: inner\nVersion: 1\n")
    user.write(site / "inner.py", "")
    user.write(upper / "ext3/env.sh", "source /ext3/venv/bin/activate\nexport MODE='a b' HF_TOKEN=hunter2hunter2\n")
    user.run("mknod", account.make_folder(upper / "usr/bin") / "yes", "c", "0", "0")  # deleted from the base
    file = team.write("requirements.txt", f"{wheel(team, 'trainer', '1', 'inner')}\n").with_name("env.ext3")
    user.run("/sbin/mkfs.ext3", "-q", "-d", upper.parent, file, "16M")

    image = {
        "from": str(small_sif),
        "overlay": "env.ext3",
        "activate": "/ext3/env.sh",
        "requirements": "requirements.txt",
    }
    assert "sets HF_TOKEN, which looks secret" in team.build(image, env={"PIP_NO_INDEX": "1"}).stderr
    assert {"inner==1", "trainer==1"} <= set(team.member("requirements.txt").split())
    assert "hunter2" not in team.member("manifest.json")
    assert "No such file" in team.refusal(image | {"activate": "/ext3/absent.sh"})
    file.unlink()
    look = "import inner, trainer, os; print(os.environ['MODE'], os.path.exists('/usr/bin/yes'))"
    assert team.python(look) == "a b False"
    user.env["PATH"] = f"{old_singularity}:{user.env['PATH']}"
    assert team.python(look).endswith("a b False")
    (passwd,) = user.dir.glob(f"runpack-home/store/converted/{team.image()['base']['sha256']}*/etc/passwd")
    assert passwd.read_text().startswith("root:")
    assert account.NAME not in passwd.read_text()
