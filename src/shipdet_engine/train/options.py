"""What to train, and how. It imports no PyTorch, so that the command line starts at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shipdet_engine.errors import SettingsError

RECIPE_NAMES = ("default", "paper")
LOSS_NAMES = ("entropy-iou", "focal-iou", "focal", "soft-iou")
BUNDLED = "bundled"
SCENE_LISTS = ("empty", "land", "unlabelled", "validate_empty", "clouds")


@dataclass(frozen=True)
class TrainOptions:
    """Each field is the `train` option of the same name; see docs/train.md."""

    data: Sequence[Path]
    validate: Sequence[Path] = ()
    empty: Sequence[Path] = ()
    land: Sequence[Path] = ()
    unlabelled: Sequence[Path] = ()
    validate_empty: Sequence[Path] = ()
    clouds: Sequence[Path] = ()
    band: int | str | None = None
    range: tuple[float, float] | None = None
    start: str | Path | None = None
    architecture: str | None = None
    layout: Sequence[str] = ()
    recipe: str = "default"
    loss: str | None = None
    steps: int | None = None
    rate: float | None = None
    batch: int | None = None
    crop: int | None = None
    span: Sequence[float] = (0, 1)
    checks: int = 10
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("steps", "rate", "batch", "crop", "checks"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise SettingsError(f"{name} {value}: must be above 0")
        if not 0 <= self.seed < 2**31:
            raise SettingsError(f"seed {self.seed}: must be 0 to {2**31 - 1}")
        if not 0 <= self.span[0] < self.span[1] <= 1:
            raise SettingsError("span {:g} {:g}: must rise, within 0 to 1".format(*self.span))
        if self.start and (self.architecture or self.layout):
            raise SettingsError(f"{self.start}: decides the architecture and layout by itself")
        for name in ("clouds", "unlabelled"):
            if getattr(self, name) and self.recipe == "paper":
                raise SettingsError(f"the paper's recipe cannot use --{name}; leave it out")
