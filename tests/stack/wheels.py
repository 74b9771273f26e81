"""Real wheels less the files that no test uses, since the tests install, compile, pack and unpack them many times."""

import re
import zipfile

from tests.stack.system import call

_MODELS = ("align", "auto", "bert", "bloom", "encoder_decoder", "gpt2")  # those that the tests and peft import
_UNUSED = (
    r".*/tests/",
    r"torch/(test/|bin/(?!torch_shm_manager))",
    rf"transformers/models/(?!({'|'.join(_MODELS)})/)\w+/",
)
_WITH_SYMBOLS = ("torch/lib/libtorch_cpu.so", "torch/lib/libtorch_python.so")


def write_lean(wheel, folder):
    """The copy has a build number, so that pip prefers it to the whole wheel in a folder that its settings name."""
    name, version, *_, python, abi, platform = wheel.name.split("-")
    copy = folder / f"{name}-{version}-99lean-{python}-{abi}-{platform}"
    write_without(wheel, copy, "|".join(_UNUSED), stripped=_WITH_SYMBOLS)


def write_without(wheel, copy, unwanted, stripped=()):
    """Copy a wheel, uncompressed, less the files whose names begin with a match of `unwanted`."""
    with zipfile.ZipFile(wheel) as whole, zipfile.ZipFile(copy, "w") as lean:
        for member in whole.infolist():
            if re.match(unwanted, member.filename):
                continue
            content = whole.read(member)
            if member.filename in stripped:
                content = _without_symbols(content, copy.with_name("library"))
            elif member.filename.endswith(".dist-info/RECORD"):
                rows = content.decode().splitlines(keepends=True)
                content = "".join(row for row in rows if not re.match(unwanted, row))
            lean.writestr(member, content, zipfile.ZIP_STORED)


def _without_symbols(content, scratch):
    scratch.write_bytes(content)
    call("strip", scratch)
    content = scratch.read_bytes()
    scratch.unlink()
    return content
