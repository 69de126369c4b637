"""What a product says about the band that is searched."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from shipdet_engine.errors import SceneError
from shipdet_engine.scene.acquisition import Acquired


@dataclass(frozen=True)
class Band:
    """A pixel is read as its stored number plus `shift`. That, times `gain` plus `offset`, is the
    `quantity`."""

    name: str
    file: str
    metadata: list[str]  # the files that said all this
    acquired: Acquired | None
    nodata: int = 0
    shift: int = 0
    quantity: str | None = None
    gain: float | None = None
    offset: float | None = None


def choose_band(product: str, present: Collection[str], wanted: int | str) -> str:
    """B08, B8, b8 and 8 are one band."""

    def plain(name: int | str) -> str:
        return re.sub(r"^(S[RT]_)?B?0*", "", str(name).upper())

    for name in present:
        if plain(name) == plain(wanted):
            return name
    listing = ", ".join(sorted(present, key=lambda name: (int(re.findall(r"\d+", name)[0]), name)))
    raise SceneError(f"{product}: has no band {wanted}; it has {listing or 'none'}")
