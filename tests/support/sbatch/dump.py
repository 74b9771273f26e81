"""Prints all that this process was given, in one line. Arguments that name small files bring their content."""

import json
import os
import sys

from version import VERSION

files = {word: open(word).read() for word in sys.argv[1:] if word.endswith((".json", ".yaml"))}  # noqa: SIM115
given = {"code": VERSION, "arguments": sys.argv[1:], "folder": os.getcwd(), "files": files, "prefix": sys.prefix}
given["input"] = sys.stdin.read() if "--read" in sys.argv else None
with open(f"{os.environ['DUMPS']}/{os.urandom(8).hex()}", "w") as dump:
    json.dump(given | {"variables": dict(os.environ)}, dump)
print("dumped", *sys.argv[1:2])
