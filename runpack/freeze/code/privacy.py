"""Which files of a work tree are private: they stay out of the bundle, and the owner's run finds them in place."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from runpack.freeze.code.scopes import Scope
from runpack.paths import filetypes

CREDENTIALS = "credentials"
OWNER_ONLY = "only you may read it"


class Candidate(NamedTuple):
    """A file that would be frozen unless it is private."""

    path: Path
    scope: Scope
    is_owner_only: bool
    is_ignored: bool
    is_named: bool  # by the command or a config
    in_package: bool  # one that is ignored as a whole, where token.py is just a module

    def why_private(self) -> str | None:
        is_tracked = self.scope.tracks(str(self.path))
        stands_out = self.is_owner_only and not self.scope.is_owner_only
        if self._is_tracked_credential(stands_out) if is_tracked else self._is_untracked_credential():
            return CREDENTIALS
        if stands_out and not ((is_tracked or self.is_named or self.in_package) and filetypes.is_script(self.path)):
            return OWNER_ONLY
        return None

    def _is_tracked_credential(self, stands_out: bool) -> bool:
        path = self.path
        if (stands_out or self.scope.hides(str(path))) and filetypes.looks_like_credentials(path):
            return True
        if filetypes.is_source(path.name) or not filetypes.has_credential_name(path):
            return False
        if filetypes.is_credential_file(path) and not filetypes.is_settings(path.name):
            return True
        # A committed .env of plain settings is part of the project, and whoever gets the bundle needs it.
        return filetypes.holds_credentials(path) or not self.scope.is_as_committed(str(path))

    def _is_untracked_credential(self) -> bool:
        path = self.path
        if self.in_package and filetypes.is_module(path.name) and not filetypes.has_credential_name(path):
            return filetypes.sets_secret_constant(path)
        is_guarded = self.is_ignored or self.is_owner_only or self.in_package
        if not (is_guarded or filetypes.is_module(path.name)) and filetypes.gives_password(path):
            return True
        if filetypes.is_source(path.name) and (self.in_package or self.is_named or not is_guarded):
            return (is_guarded or filetypes.has_credential_name(path)) and filetypes.holds_credentials(path)
        return filetypes.has_credential_name(path) or (is_guarded and filetypes.holds_credentials(path))
