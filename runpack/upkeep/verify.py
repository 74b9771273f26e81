"""`runpack verify`: reads every byte of a bundle, in its file and in the store."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from runpack.base.errors import DamagedError
from runpack.base.report import Reporter
from runpack.bundle import attachments, leases
from runpack.bundle.blob import Blob
from runpack.bundle.bundle import Bundle, open_bundle
from runpack.bundle.damage import damaged_in_store
from runpack.bundle.manifest import MANIFEST
from runpack.bundle.store import Store


@dataclass(frozen=True)
class Findings:
    id: str | None = None  # None if not even the manifest can be read
    checked: int = 0
    problems: list[str] = field(default_factory=list)
    mended: list[str] = field(default_factory=list)


def verify(reference: str, store: Store, reporter: Reporter, restore: bool = False) -> Findings:
    """A sound file mends the store's copy of its bundle. With `restore` it also makes one if there is none."""
    try:
        bundle = open_bundle(reference, store)
        attached = attachments.listed(bundle)
    except DamagedError as error:
        return Findings(problems=[error.message])
    listed = bundle.manifest.members
    problems = list(_in_file(bundle, attached | listed, reporter)) if bundle.file else []
    is_stored = restore or bundle.id in store.bundle_ids()
    held = bundle.members.keys()
    bad = damaged_in_store(bundle, reporter) if is_stored or listed.keys() - held else []
    mended = [name for name in bad if name in held] if is_stored and not problems else []
    for name in bad:
        if name not in mended and (is_stored or name not in held):
            how = "is damaged in" if store.path(listed[name]).exists() else "is missing from"
            thin = "is not in this thin bundle, and " if bundle.file and name not in held else ""
            problems.append(f"{_described(name, bundle)} {thin}{how} the store {store.root}")
    if bundle.file and is_stored and (mended or not problems):
        with leases.using(store, reporter):
            for name in mended:
                store.add_chunks(bundle.members[name].chunks(), listed[name])
            bundle.register(bundle.readers, (listed[name] for name in listed.keys() & held))
    return Findings(bundle.id, len(attached | listed) + 1, problems, [_described(name, bundle) for name in mended])


def _in_file(bundle: Bundle, listed: dict[str, Blob], reporter: Reporter) -> Iterator[str]:
    optional = {blob.member for blob in bundle.manifest.image_blobs}
    yield from (
        f"{_described(name, bundle)} is missing" for name in sorted(listed.keys() - bundle.members.keys() - optional)
    )
    with reporter.task(f"Checking {bundle.label}", _size(listed)) as advance:
        for name, member in bundle.members.items():
            if name not in listed and name not in (MANIFEST, attachments.INDEX):
                yield f"{name} is in the file, but not in its manifest"
            elif name in listed and not member.matches(listed[name], advance):
                yield f"{_described(name, bundle)} does not match its hash"
            elif any(b"".join(member.padding.chunks())):
                yield f"the padding after {name} is not blank"


def _described(name: str, bundle: Bundle) -> str:
    manifest = bundle.manifest
    roles = {manifest.image.base.member: "the base image"}
    roles |= {layer.blob.member: f"the layer {layer.name}" for layer in manifest.image.layers}
    roles |= {blob.member: f"git objects of {root.name}" for root in manifest.code for blob in root.blobs}
    roles |= {root.tar.member: f"the code of {root.name}" for root in manifest.code}
    roles |= {file.blob.member: f"the file {file.mount_points[0]}" for file in manifest.files}
    roles |= {p.fingerprint.listing.member: f"the listing of {p.name}" for p in manifest.paths if p.fingerprint}
    return f"{name} ({roles[name]})" if name in roles else name


def _size(listed: dict[str, Blob]) -> int:
    return sum(blob.size for blob in listed.values())
