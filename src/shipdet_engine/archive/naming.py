"""The stem that a scene's results get: its own, else FOLDER_STEM, else STEM-HASH."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shipdet_engine.archive.identity import Identity, relative_path
from shipdet_engine.archive.outputs import RECORD, Outputs
from shipdet_engine.errors import OutputError
from shipdet_engine.scene.origin import Origin
from shipdet_engine.storage import sha256

LONGEST_STEM = 200  # bytes, which leaves room for our suffixes in a file name
BEFORE_HASH = 40  # characters of the stem


@dataclass(frozen=True)
class NamedScene:
    origin: Origin
    earlier_stems: tuple[str, ...]  # under which it may have results already
    new_stems: tuple[str, ...]  # that it may take if it has none, best first


def name_scenes(origins: list[Origin], folder: Path) -> list[NamedScene]:
    """Case is ignored, as some file systems ignore it."""
    choices = [_stems(origin) for origin in origins]
    uses = Counter(origin.stem.casefold() for origin in origins)
    spoken_for = set(uses)
    renamed = _named_for_another_place(origins, {stem for each in choices for stem in each}, folder)
    named = []
    for origin, stems in zip(origins, choices, strict=True):
        is_alone = uses[origin.stem.casefold()] == 1
        new = [
            s for s in stems if s.casefold() not in spoken_for or (s == origin.stem and is_alone)
        ]
        spoken_for.add(new[0].casefold())
        earlier = renamed.get(relative_path(origin, folder), []) if renamed else []
        named.append(NamedScene(origin, (*stems, *earlier), tuple(new)))
    return named


@contextmanager
def claim(
    scene: NamedScene, identity: Identity, folder: Path, kinds: list[str], wait: bool
) -> Iterator[Outputs]:
    """Locks the first stem that is the scene's own or is free."""
    own = [stem for stem in scene.earlier_stems if identity.owns(Outputs(folder, stem).record())]
    for stem in dict.fromkeys([*own, *scene.new_stems]):
        outputs = Outputs(folder, stem)
        with outputs.locked(wait):
            record = outputs.record()
            if (record is None or identity.owns(record)) and outputs.has_room(kinds):
                yield outputs
                return
    raise OutputError(f"{folder}: every name for the results of {scene.origin} is taken")


def _stems(origin: Origin) -> list[str]:
    stem, tag = origin.stem, sha256(origin.identity.encode(errors="replace"))
    # Among some ten thousand scenes of one stem, two can share the short hash.
    hashed = [f"{stem[:BEFORE_HASH]}-{tag[:digits]}" for digits in (8, 24)]
    stems = stem, f"{origin.folder_name}_{stem}", *hashed
    return [each for each in stems if len(each.encode(errors="replace")) <= LONGEST_STEM]


def _named_for_another_place(
    origins: list[Origin], expected: set[str], folder: Path
) -> dict[str | None, list[str]]:
    """By relative path, stems whose FOLDER or HASH may date from before an archive moved."""
    whole = {origin.stem for origin in origins}
    short = {stem[:BEFORE_HASH] for stem in whole}
    found = defaultdict(list)
    for name in os.listdir(folder):  # noqa: PTH208 - an archive's folder is large
        stem = name.removesuffix(f".{RECORD}")
        if stem == name or stem in expected:
            continue
        endings = {stem[mark.end() :] for mark in re.finditer("_", stem)}
        if endings & whole or stem.rpartition("-")[0] in short:
            record = Outputs(folder, stem).record()
            if record and (path := record["scene"].get("relative_path")):
                found[path].append(stem)
    return found
