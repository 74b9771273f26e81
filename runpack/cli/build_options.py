"""The options that say what to freeze, which `build` and `run` share."""

from __future__ import annotations

from typing import Annotated

from typer import Option

Script = Annotated[str | None, Option(metavar="FILE", help="A launch script, as it is. Its arguments follow --.")]
Image = Annotated[
    str | None,
    Option(metavar="SOURCE", help="An image, or a bundle, run or archive that has one. Default: your environment."),
]
Inputs = Annotated[list[str] | None, Option("--input", metavar="NAME=PATH", help="Read-only data.")]
Outputs = Annotated[
    list[str] | None, Option("--output", metavar="NAME=PATH", help="A folder of which each run gets its own.")
]
Mounts = Annotated[list[str] | None, Option("--mount", metavar="NAME=PATH", help="A shared folder.")]
Secrets = Annotated[
    list[str] | None, Option("--secret", metavar="NAME", help="A variable that is passed, but never frozen.")
]
Force = Annotated[bool, Option("--force", help="Replace FILE even if it is not a bundle.")]
Thin = Annotated[bool, Option("--thin", help="Leave the image in the store, and out of the file.")]
AllowSecrets = Annotated[bool, Option("--allow-secrets", help="Freeze what looks like a credential.")]
FullFingerprints = Annotated[
    bool, Option("--full-fingerprints", help="Hash every file of the data, whatever its size.")
]
Verbose = Annotated[bool, Option("-v", "--verbose", help="Tell what became of each path, variable and layer.")]
