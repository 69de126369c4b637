"""How an engine's screen works with each of its graphs."""

from dataclasses import dataclass, field
from typing import Any

from shipdet_engine.kernels.windows import CELL, WindowForm

TRIM = "trim"  # the doc string of a node that drops or pads back a window's halo


@dataclass(frozen=True)
class ScreenTuning:
    """How a screen works with one dense graph, and the gate that it passed so."""

    cutoff: float  # the scout's logit that marks a cell
    halo: int = 0
    shapes: list[list[int]] = field(default_factory=list)  # with none, marked tiles run whole
    doubt: float = 0.0  # a tile with a peak this near the threshold runs dense
    gate: dict[str, Any] | None = None
    rims: list[list[int]] = field(default_factory=list)  # two halos thick, for the tile's edges

    @property
    def windows(self) -> list[WindowForm]:
        inner = [WindowForm(height, width, trimmed=True) for height, width in self.shapes]
        return inner + [WindowForm(height, width) for height, width in self.rims]

    def check(self, tile: int) -> None:
        """The kernels trust a window to lie inside its tile."""
        both = 2 * self.halo
        for height, width, trimmed in self.windows:
            in_cells = not any(n % CELL for n in (height, width, self.halo, tile))
            least, most = sorted((height, width))
            thick = least > both if trimmed else least == both
            if not (in_cells and thick and 0 < both < most <= tile):
                raise ValueError(f"its windows of {height} x {width} do not fit its tile and halo")
        if self.shapes and sorted(height < width for height, width in self.rims) != [False, True]:
            raise ValueError("its rims must be one wide shape and one tall one")
