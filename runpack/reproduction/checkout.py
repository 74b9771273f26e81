"""`runpack checkout`: a bundle's code as a git work tree."""

from __future__ import annotations

from pathlib import Path

from runpack.base.errors import RunpackError, suggest
from runpack.base.files import is_within
from runpack.base.report import Reporter
from runpack.bundle import leases, readers
from runpack.bundle.bundle import Bundle
from runpack.bundle.code import CodeRoot
from runpack.reproduction.restore import restore_code


def checkout(bundle: Bundle, target: Path, name: str | None, reporter: Reporter) -> CodeRoot:
    """Restore the root called `name`, or else the one that the program ran in. The image is not needed."""
    roots = {root.name: root for root in bundle.manifest.code}
    if name and name not in roots:
        raise RunpackError(f'the bundle has no code root "{name}"', suggest(name, roots))
    if not roots:
        raise RunpackError(f"{bundle.label} holds no code")
    around = (r for r in roots.values() if any(is_within(bundle.recipe.workdir, point) for point in r.mount_points))
    root = roots[name] if name else next(around, bundle.manifest.code[0])
    with leases.using(bundle.store, reporter):
        for blob in root.blobs:
            member = bundle.checked(blob.member)
            if not bundle.store.has(blob):
                bundle.store.add_chunks(member.chunks(), blob)
        restore_code(root, target, bundle.store)
    readers.narrow(target.resolve(), bundle.readers)
    if others := [other for other in roots if other != root.name]:
        reporter.note(f"The bundle has other code roots, which --root restores: {', '.join(others)}")
    return root
