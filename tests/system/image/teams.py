"""A user whose team has images already."""

import json
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.stack import engine, tools
from tests.stack.system import call

GREETING = "two 'words', \"quoted\""
IMAGE_ENV = ["ENV PATH=/opt/team/bin:/usr/bin:/bin", f"ENV GREETING={json.dumps(GREETING)} PRICE='$HOME'"]
LOGIN = {f"APPTAINER_DOCKER_{name.upper()}": value for name, value in engine.LOGIN.items()}
REPORT = "import os; print(os.environ['GREETING'], os.environ['PATH'].split(':')[0])"
REPORTED = f"{GREETING} /opt/team/bin"

_NOT_NEEDED = """
    ./var/*/* ./usr/sbin/* ./usr/share/[a-oq-z]* ./usr/share/python-wheels ./usr/lib/apt ./usr/lib/locale */gconv
    */perl* *libapt* *dpkg* *libdb-* *gnutls* *libstdc++* *systemd* *unistring* *p11-kit*
    */usr/bin/apt* */usr/bin/openssl */usr/bin/gpgv */usr/bin/localedef */usr/bin/ls[b-z]* */usr/lib/*/security
    *sqlite3* *libgcrypt* *libmvec* *krb5* *libsepol* *libsemanage* *libnettle* *libhogweed* */pydoc_data */lib2to3
    */python3.*/test ./dev/* *libperl* ./etc/ssl/certs/*.0 ./etc/ssl/certs/*.pem */terminfo */turtle.* */curses
    */encodings/*cp[0-35-9]* */encodings/*iso* */encodings/*mac_* */encodings/*euc_* */lib-dynload/_test*
    */_pydecimal.* */pydoc.* */doctest.* */pdb.* */mailbox.* */pickletools.* */imaplib.* */_pyio.*
"""
# Their metadata stays, so the image has packages to list.
_ONLY_FOR_PIP = """
    */dist-packages/pip */dist-packages/setuptools */dist-packages/pkg_resources */dist-packages/wheel
    */distutils */asyncio */unittest */xml */xmlrpc */wsgiref */_codecs_* */multiprocessing
"""


@contextmanager
def small_root(*, with_pip):
    """A folder with little more of Debian than Python, since each of the many builds costs by the byte."""
    with tempfile.TemporaryDirectory() as folder:
        (root := Path(folder, "root")).mkdir()
        patterns = _NOT_NEEDED if with_pip else _NOT_NEEDED + _ONLY_FOR_PIP
        call("tar", "-xf", tools.debian_root(), "-C", root, *(f"--exclude={pattern}" for pattern in patterns.split()))
        yield root


def import_image(docker_engine, name, archive, changes=IMAGE_ENV):
    docker_engine.client.api.import_image_from_file(str(archive), name, "latest", changes=changes)
    return name


def push(docker_engine, image, name):
    docker_engine.client.api.tag(image, name)
    assert "error" not in docker_engine.client.api.push(name, auth_config=engine.LOGIN)
    return name


class Team:
    def __init__(self, user, docker_engine):
        self.user, self.engine = user, docker_engine
        self.project = user.project({".gitignore": "*\n"})

    def use_engine(self):
        self.user.env["DOCKER_HOST"] = self.engine.address

    def write(self, name, content, mode=0o644):
        return self.user.write(self.user.dir / "image" / name, content, mode)

    def build(self, image, bundle="bundle.tar", **options):
        """`image` is the recipe's key, with paths relative to the folder `image`."""
        recipe = {"image": image, "command": ["python3"], "code": [str(self.project)], "workdir": str(self.project)}
        file = self.write("runpack.yaml", json.dumps(recipe))
        return self.user.runpack("build", file, "-v", "--thin", "-o", bundle, **options)

    def refusal(self, image, **options):
        done = self.build(image, "refused.tar", check=False, **options)
        assert done.returncode == 2
        assert not (self.user.dir / "refused.tar").exists()
        return done.stderr

    def python(self, code, bundle="bundle.tar", *flags):
        return self.user.runpack("run", bundle, *flags, "--", "-c", code).stdout.strip()

    def member(self, name, bundle="bundle.tar"):
        with tarfile.open(self.user.dir / bundle) as tar:
            return tar.extractfile(name).read().decode()

    def image(self, bundle="bundle.tar"):
        return json.loads(self.member("manifest.json", bundle))["image"]
