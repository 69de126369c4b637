"""The lists that divide a set into images to train, validate and test on."""

import re
from collections import defaultdict
from pathlib import Path

from shipdet_engine.data.labels import read_as
from shipdet_engine.errors import SceneError

# BasicIRSTD's are img_idx/test_NAME.txt. Other sets have test.txt, in a folder or at the top.
LIST = re.compile(r"(trainval|train|val|test)(?:id|idation|ing)?(?:[_-].*)?", re.IGNORECASE)


def splits_of(folder: Path) -> dict[str, list[Path]]:
    """The lists that each split's name could mean."""
    splits: dict[str, list[Path]] = defaultdict(list)
    for path in sorted([*folder.glob("*.txt"), *folder.glob("*/*.txt")]):
        if known := LIST.fullmatch(path.stem):
            splits[known[1].lower()].append(path)
        elif path.parent != folder and "idx" in path.parent.name and path.name[0] != ".":
            splits[path.stem].append(path)
    if "train" not in splits and "trainval" in splits and "val" not in splits:
        splits["train"] = splits["trainval"]
    return dict(splits)


def listed_names(folder: Path, split: str | None) -> list[str] | None:
    """With no split, those of the test list; or None if the set has no lists at all."""
    splits = splits_of(folder)
    if not splits and not split:
        return None
    split = split or "test"
    every = {path for paths in splits.values() for path in paths}
    spelt_out = [path for path in every if split in (path.stem, _long_name(path))]
    lists = splits.get(split) or spelt_out
    if not lists:
        raise SceneError(f"{folder}: has no split {split}; it has {', '.join(splits) or 'none'}")
    # A set that joins others may hold their lists too.
    own = [path for path in lists if path.stem in (split, f"{split}_{folder.resolve().name}")]
    if len(lists := own or lists) > 1:
        names = " or ".join(map(_long_name, sorted(lists)))
        raise SceneError(f"{folder}: {split} could be {names}; keep one, or give eval its --split")
    with read_as("UTF-8 text", lists[0]):
        lines = lists[0].read_text(encoding="utf-8-sig").splitlines()
    return list(dict.fromkeys(filter(None, map(str.strip, lines))))


def _long_name(path: Path) -> str:
    return f"{path.parent.name}/{path.stem}"
