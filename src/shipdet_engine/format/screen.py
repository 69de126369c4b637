"""How an engine's screen works with each of its graphs."""

from dataclasses import dataclass, field
from typing import Any

from shipdet_engine.kernels.cells import CELL

TRIM = "trim"  # the doc string of a node that release 0.1.0 wrote to drop a window's halo


@dataclass(frozen=True)
class ScreenTuning:
    """How a screen works with one dense graph, and the gate that it passed so."""

    cutoff: float  # the scout's logit that marks a cell
    halo: int = 0
    window: int = 0  # its side, with the halo; with none, marked tiles run whole
    doubt: float = 0.0  # a tile with a peak this near the threshold runs dense
    gate: dict[str, Any] | None = None

    @classmethod
    def from_json(cls, entries: dict[str, Any]) -> "ScreenTuning":
        """Release 0.1.0 listed many shapes, each with a recorded answer. One square is kept."""
        entries = {name: value for name, value in dict(entries).items() if name != "rims"}
        if squares := sorted(h for h, w in entries.pop("shapes", ()) if h == w):
            entries["window"] = squares[:2][-1]
        return cls(**entries)

    def check(self, tile: int) -> None:
        """The kernels trust a window to lie inside its tile."""
        in_cells = not any(each % CELL for each in (self.window, self.halo, tile))
        if self.window and not (in_cells and 0 < 2 * self.halo < self.window <= tile):
            raise ValueError(f"its windows of {self.window} pixels do not fit its tile and halo")


@dataclass(frozen=True)
class BlockTuning:
    """How a screen works on the block kernels. With no halos, marked cells are computed exactly."""

    cutoff: float
    # By level: how many of the tile's pixels round a marked cell are computed.
    encoder: list[int] = field(default_factory=list)
    decoder: list[int] = field(default_factory=list)
    true_context: bool = True  # else the ViTs' outputs are at their means
    rounded: bool = False  # wide convolutions multiply in 16-bit integers
    gate: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if not all(isinstance(halo, int) and halo >= 0 for halo in self.encoder + self.decoder):
            raise ValueError("its halos must be whole numbers of pixels")

    @classmethod
    def like(cls, windows: ScreenTuning) -> "BlockTuning":
        """For an engine that was built without the block kernels: no less than a window sees."""
        if not windows.window:
            return cls(windows.cutoff)
        decoder = [windows.halo >> (3 - level) for level in range(4)]
        return cls(windows.cutoff, [windows.halo] * 5, decoder, bool(windows.doubt))
