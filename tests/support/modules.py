"""Software of a site, and real Lmod to load it with."""

import textwrap

from tests.stack import tools


def install(user, module, files, lua="", top="sw"):
    """Make the prefix of NAME/VERSION, and its module file, in which `root` is that prefix. A number is a size."""
    prefix = user.dir / top / module
    for name, content in files.items():
        if isinstance(content, int):
            user.run("truncate", "-s", content, user.write(prefix / name, ""))
        else:
            user.write(prefix / name, textwrap.dedent(content), 0o755 if content.startswith("#!") else 0o644)
    paths = 'if isDir(root .. "/bin") then prepend_path("PATH", root .. "/bin") end'
    user.write(f"modules/{module}.lua", f'local root = "{prefix}"\n{paths}\n{textwrap.dedent(lua)}')
    return prefix


def load(user, *modules):
    """Leave the user's shell as `module load` does."""
    script = 'source "$0"; module use "$PWD/modules"; module load "$@" && env -0'
    variables = user.run("bash", "-c", script, tools.lmod(), *modules).stdout.split("\0")[:-1]
    user.env = {name: value for name, _, value in (text.partition("=") for text in variables) if name != "PWD"}


def says(word):
    return f"#!/bin/sh\necho {word}\n"
