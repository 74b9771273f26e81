"""What the building shell says about its software: search paths, loaded modules and the locale."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from runpack.agent.network.names import PROVIDERS, is_of_the_network
from runpack.base.regex import Regex
from runpack.freeze import variables
from runpack.paths import filetypes

# Programs load from these by name, and nothing shows what. So all that is on them is needed.
_LOADED_FROM = (
    *("LD_LIBRARY_PATH", "EBPYTHONPREFIXES", "PYTHONPATH", "CLASSPATH", "PERL5LIB", "NODE_PATH", "LOCPATH"),
    *("R_LIBS", "R_LIBS_SITE"),
)
_SEARCHED = ("PATH", "LIBRARY_PATH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "PKG_CONFIG_PATH")
_LOCALE = Regex(r"LANG(UAGE)?|LC_(ALL|CTYPE|COLLATE|MESSAGES|MONETARY|NUMERIC|TIME|PAPER|NAME|ADDRESS|MEASUREMENT)")
# In Lua and in Tcl.
_SET_BY_A_MODULE = Regex(r"""\b(?:setenv|pushenv|(?:pre|ap)pend[-_]path)[\s({"']+(\w+)""")


class Shell:
    def __init__(self, env: Mapping[str, str]) -> None:
        self.env = env
        self.modules = [name for name in env.get("LOADEDMODULES", "").split(":") if name]
        files = [Path(file) for file in env.get("_LMFILES_", "").split(":")]
        texts = (file.read_bytes() for file in files if filetypes.is_small(file) and os.access(file, os.R_OK))
        set_there = {name for text in texts for name in _SET_BY_A_MODULE.findall(os.fsdecode(text))}
        self._of_modules = sorted(name for name in env if name in set_there or name.startswith("EBROOT"))

    def paths(self, name: str) -> list[str]:
        return paths_in(self.env.get(name, ""))

    def search_paths(self) -> Iterator[tuple[str, str, bool]]:
        """Each entry of a search path, with the variable's name and whether programs load from it."""
        for name in (*_LOADED_FROM, *_SEARCHED):
            yield from ((path, name, name in _LOADED_FROM) for path in self.paths(name))

    def module_paths(self) -> list[str]:
        """Where the variables of the loaded modules lead."""
        names = (name for name in self._of_modules if not variables.is_of_the_session(name))
        return [path for name in names for path in self.paths(name)]

    def homes(self) -> dict[str, str]:
        """The folders that variables such as JAVA_HOME and EasyBuild's EBROOTGCC name."""
        names = [name for name in sorted(self.env) if re.fullmatch(r"\w+_HOME|EBROOT\w+|CUDA_PATH", name)]
        return {name: path for name in names for path in self.paths(name) if os.path.isdir(f"{path}/bin")}

    def locale(self) -> dict[str, str]:
        return {name: value for name, value in sorted(self.env.items()) if _LOCALE.fullmatch(name) and value}

    def variables(self, is_software: Callable[[str], bool]) -> dict[str, str]:
        """Those that go with the image: they lead into its software, or a module has set them to a plain value."""
        kept = {}
        for name, value in sorted(self.env.items()):
            if variables.is_of_the_session(name) or not name.isidentifier() or variables.is_secret(name, value):
                continue
            if is_of_the_network(name) and name != PROVIDERS:  # a frozen libfabric needs its frozen providers
                continue
            paths = paths_in(value)
            is_of_the_site = variables.is_of_the_machine(name) or "@" in value or "://" in value  # a licence server
            is_setting = not paths and name in self._of_modules and not is_of_the_site
            if is_setting or any(is_software(os.path.realpath(path)) for path in paths):
                kept[name] = value
        return kept


def paths_in(*search_paths: str) -> list[str]:
    paths = (path for search_path in search_paths for path in search_path.split(":"))
    return list(dict.fromkeys("/" + os.path.normpath(path).lstrip("/") for path in paths if os.path.isabs(path)))
