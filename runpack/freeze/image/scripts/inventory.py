"""Prints, as one last line of JSON, what the Python that runs it has. Needs only Python 3.7."""

from __future__ import annotations

import ast
import glob
import json
import os
import re
import site
import sys
import sysconfig


def read(*parts: str) -> str:
    try:
        with open(os.path.join(*parts), encoding="utf-8", errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""


def names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def describe(info: str) -> dict[str, object] | None:
    metadata = read(info, "METADATA") or read(info, "PKG-INFO") or read(info)
    name, version = (re.search(rf"^{key}: *(\S+)", metadata, re.MULTILINE) for key in ("Name", "Version"))
    if not name or not version:
        return None
    scripts = re.search(r"^\[console_scripts\]([^\n]*(?:\n(?!\[)[^\n]*)*)", read(info, "entry_points.txt"), re.M)
    return {
        "name": name[1],
        "version": version[1],
        "location": os.path.dirname(info),
        "direct_url": read(info, "direct_url.json"),
        "scripts": re.findall(r"^\s*([^\s=]+)\s*=", scripts[1], re.MULTILINE) if scripts else [],
    }


def distributions() -> list[dict[str, object]]:
    """In the order of sys.path, so that the first of a name is the one that is imported."""
    infos = [
        os.path.join(folder, name)
        for folder in sys.path
        for name in names_in(folder)
        if name.endswith((".dist-info", ".egg-info", "EGG-INFO"))
    ]
    return [found for found in map(describe, infos) if found]


def egg_links() -> dict[str, str]:
    """For each folder that `setup.py develop` put on sys.path, the folder of its project."""
    files = [(folder, name) for folder in sys.path for name in names_in(folder) if name.endswith(".egg-link")]
    links = [read(*file).splitlines()[:2] for file in files]
    return {os.path.normpath(link[0]): os.path.normpath(os.path.join(*link)) for link in links if link}


def torch() -> dict[str, object] | None:
    """Read from its files: importing torch takes seconds, and may need a GPU driver."""
    from importlib.util import find_spec

    spec = find_spec("torch")
    folder = os.path.dirname(spec.origin) if spec and spec.origin else None
    if not folder:
        return None
    assigned = re.findall(r"^(\w+)(?::[^=]+)? *= *('[^']*'|\"[^\"]*\")$", read(folder, "version.py"), re.M)
    values = {name: ast.literal_eval(value) for name, value in assigned}
    if "__version__" not in values:
        return None
    return {
        "version": values["__version__"],
        "cuda": values.get("cuda"),
        "rocm": values.get("hip"),
        "gpu_architectures": gpu_architectures(folder, values.get("cuda"), values.get("hip")),
        "has_torchrun": os.path.exists(os.path.join(folder, "distributed", "run.py")),
    }


def gpu_architectures(folder: str, cuda: str | None, hip: str | None) -> list[str]:
    """What torch.cuda.get_arch_list() returns on a GPU: one string in the library, and the longest of its kind."""
    library = os.path.join(folder, "lib", "libtorch_python.so")
    if not (cuda or hip) or not os.path.isfile(library):
        return []
    pattern = rb"gfx\w[\w:+-]*(?:[ ;]gfx\w[\w:+-]*)*(?=\0)" if hip else rb"sm_\d+\w?(?: (?:sm|compute)_\d+\w?)*(?=\0)"
    with open(library, "rb") as file:
        longest = max(re.findall(pattern, file.read()), key=len, default=b"")
    return list(dict.fromkeys(re.findall(r"(?:gfx|sm_|compute_)\w+", longest.decode())))


def conda_packages() -> list[list[str]]:
    folder = os.path.join(sys.prefix, "conda-meta")
    records = (json.loads(read(folder, name)) for name in names_in(folder) if name.endswith(".json"))
    return [[record.get(key) or "" for key in ("name", "version", "build", "channel")] for record in records]


def certificates() -> list[str]:
    """The file and the folder in which OpenSSL looks for them."""
    try:
        import _ssl
    except ImportError:
        return []
    return list(_ssl.get_default_verify_paths()[1::2])


def programs() -> list[str]:
    paths = [os.path.join(folder, name) for folder in os.get_exec_path() for name in names_in(folder)]
    return sorted({os.path.basename(p) for p in paths if os.path.isfile(p) and os.access(p, os.X_OK)})


def has_verbs() -> bool:
    folders = ["/usr/lib64", "/usr/lib", "/usr/local/lib", *glob.glob("/usr/lib/*-linux-*")]
    folders += [sys.prefix + "/lib", *os.environ.get("LD_LIBRARY_PATH", "").split(":")]
    return any(os.path.exists(os.path.join(folder, "libibverbs.so.1")) for folder in folders if folder)


def own_folders() -> list[str]:
    """In a container, the folders at the top in which the image has a file. What the runtime mounts does not count."""
    if not os.path.isdir("/.singularity.d"):
        return []
    image = os.stat("/.singularity.d").st_dev

    def has_a_file(folder: str) -> bool:
        paths = [os.path.join(folder, name) for name in names_in(folder)] if os.stat(folder).st_dev == image else []
        return any(os.path.islink(path) or not os.path.isdir(path) or has_a_file(path) for path in paths)

    tops = ("/" + name for name in names_in("/"))
    return [top for top in tops if os.path.isdir(top) and has_a_file(top)]


def main() -> None:
    base = {"base": sys.base_prefix, "platbase": sys.base_exec_prefix}
    paths = sysconfig.get_paths(vars=base)
    facts = {
        "executable": sys.executable,
        "version": ".".join(map(str, sys.version_info[:3])),
        "architecture": os.uname().machine,
        "cache_tag": sys.implementation.cache_tag,
        "base_prefix": sys.base_prefix,
        "stdlib_dirs": [paths["stdlib"], *(path for path in sys.path if path.endswith("/lib-dynload"))],
        "include_dir": paths["include"],
        "site_dirs": site.getsitepackages(),
        "user_site": site.getusersitepackages(),
        "certificates": certificates(),
        "distributions": distributions(),
        "egg_links": egg_links(),
        "torch": torch(),
        "search_path": os.pathsep.join(os.get_exec_path()),
        "programs": programs(),
        "has_verbs": has_verbs(),
        "own_folders": own_folders(),
        "conda_packages": conda_packages(),
    }
    print("\n" + json.dumps(facts))


if __name__ == "__main__":
    main()
