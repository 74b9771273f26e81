"""Which of this machine's files are the distribution's, and which of those an image may hold."""

from __future__ import annotations

import fnmatch
import re

from runpack.base.regex import Regex

PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
LOCAL = "/usr/local"

# Sites keep homes, data and trees of modules in other folders of /usr.
_IN_USR = ("bin", "sbin", "games", "lib", "lib32", "lib64", "libexec", "include", "share")
FOLDERS = ("/bin", "/sbin", "/lib", "/lib32", "/lib64", *(f"/usr/{name}" for name in _IN_USR))
LOCAL_FOLDERS = tuple(f"{LOCAL}/{name}" for name in _IN_USR)

# Settings that come with a package and say nothing of a site or a person, and data that packages generate.
PUBLIC = """
    /etc/alternatives /etc/*-release /etc/debian_version /etc/timezone /etc/locale.alias /etc/papersize
    /etc/protocols /etc/services /etc/rpc /etc/shells /etc/inputrc /etc/terminfo /etc/ld.so.conf /etc/ld.so.conf.d
    /etc/mime.types /etc/magic /etc/magic.mime /etc/fonts /etc/X11/rgb.txt /etc/xml /etc/sgml /etc/groff
    /etc/ssl/openssl.cnf /etc/ssl/certs/java /etc/pki/tls/openssl.cnf /etc/pki/java /etc/pki/ca-trust/extracted
    /etc/crypto-policies /etc/gnutls/config /etc/libibverbs.d /etc/libnl* /etc/OpenCL /etc/glvnd /etc/vulkan /etc/alsa
    /etc/java /etc/java-* /etc/maven/m2.conf /etc/python3*/sitecustomize.py /etc/matplotlibrc /etc/R /etc/mecabrc
    /etc/ImageMagick* /etc/ghostscript /etc/texmf /etc/texlive /etc/libreoffice /etc/octave* /etc/festival* /etc/mono
    /var/lib/aspell /var/lib/ghostscript /var/lib/mecab /var/lib/texmf
""".split()

SHARED_LIBRARY = Regex(r"[^/]+\.so(\.[\w.]+)?")
# It must match the kernel of the node that runs the job, so `--nv` brings it from there.
GPU_DRIVER = Regex(r"lib(cuda|cudadebugger|nvcuvid|nvoptix|nvidia-[\w-]+|\w+_nvidia)\.so(\.[\d.]+)?")
_GPU_DRIVERS_PROGRAM = Regex(r"nvidia-(smi|debugdump|persistenced|modprobe|cuda-mps-\w+)")
# They work only with their own cluster's release and settings.
_SLURM = Regex(
    r"s(acct(mgr)?|alloc|attach|batch|bcast|cancel|control|crontab|diag|info|prio|queue|report|run|share|stat|trigger)"
    r"|slurm(ctl|db|rest|step)?d(-wlm)?"
)
_NOT_NEEDED = Regex(
    r"/usr(/local)?/share/(man|doc|doc-base|info|help|gtk-doc|locale|locale-langpack)(/.*)?"
    r"|(/usr)?/lib/(modules|firmware|debug|\.build-id|sysimage)(/.*)?",
    re.S,
)
_LIBRARY_FOLDER = Regex(r"(/usr)?/lib(64|/\w+-linux-\w+)?/?")


def is_system(path: str) -> bool:
    """Whether it lies where a job sees the image's files, and never the host's."""
    return f"{path}/".startswith(("/usr/", "/etc/", "/var/lib/", "/bin/", "/sbin/", "/lib/", "/lib32/", "/lib64/"))


def is_public(path: str) -> bool:
    """Whether the whole system has it, provided that everyone may read it."""
    if f"{path}/".startswith(tuple(f"{folder}/" for folder in FOLDERS)):
        return not is_left_out(path)
    return any(fnmatch.fnmatchcase(f"{path}/", f"{pattern}/*") for pattern in PUBLIC)


def is_left_out(path: str) -> bool:
    return bool(_NOT_NEEDED.fullmatch(path)) or belongs_to_the_node(path)


def belongs_to_the_node(path: str) -> bool:
    """Whether it is the GPU driver's or one of Slurm's commands. A toolkit's stubs serve only for linking, and stay."""
    folder, _, name = path.rpartition("/")
    if folder.endswith("bin"):
        return bool(_SLURM.fullmatch(name) or _GPU_DRIVERS_PROGRAM.fullmatch(name))
    return bool(GPU_DRIVER.fullmatch(name)) and not folder.endswith("/stubs")


def is_library_folder(folder: str) -> bool:
    return bool(_LIBRARY_FOLDER.fullmatch(folder))
