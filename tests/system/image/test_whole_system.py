"""By default a bundle has the distribution's programs and data, and nothing private to the site."""

import re

from tests.support.jobs import Lab

USES_THE_SYSTEM = """
    import ctypes.util, locale, mimetypes, ssl, subprocess
    print("type", mimetypes.guess_type("b.webp")[0], "locale", locale.setlocale(locale.LC_ALL, ""))
    print("library", ctypes.util.find_library("sqlite3"), ssl.create_default_context().cert_store_stats()["x509_ca"])
    subprocess.run("echo 'int main() {}' | cc -xc - -o /dev/null; perl -MPOSIX -e 'print floor(2.5)'", shell=True)
"""


def test_programs_and_data_of_the_system_work_as_on_the_host(slurm_user, tiny_venv):
    """On the head node, whose system the tutorial has to pack in any case."""
    del slurm_user.env["RUNPACK_SYSTEM"]
    lab = Lab(slurm_user, tiny_venv)
    built = lab.project(main=USES_THE_SYSTEM).build("-v", "--", "python", "main.py")
    on_the_host = slurm_user.run("python", "-u", "main.py", cwd=lab.root).stdout
    assert "image/webp" in on_the_host
    assert on_the_host in lab.run("--local", "--isolated").log
    assert re.search(r"software: the system \(\d", built.stderr)


def test_a_minimal_system_gains_only_what_the_recipe_lists(user, tiny_venv):
    del user.env["RUNPACK_SYSTEM"]
    lab = Lab(user, tiny_venv)
    recipe = "command: sh job.sh\nimage: {system: minimal, with: [perl, /etc/mime.types]}"
    script = "perl -e 'print qq(perl\\n)'; grep -o -m1 image/webp /etc/mime.types; command -v apt-get || echo none"
    lab.project(recipe, **{"job.sh": script}).build()
    assert lab.run("--isolated").log.split() == ["perl", "image/webp", "none"]
    assert "Set it to whole or minimal" in lab.build("--", "true", env={"RUNPACK_SYSTEM": "x"}, check=False).stderr
