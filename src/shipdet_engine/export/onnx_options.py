"""What an ONNX file cannot say about itself."""

from collections.abc import Sequence
from dataclasses import dataclass

from shipdet_engine.errors import SettingsError

ENDINGS = ("logits", "probabilities", "class-scores")


@dataclass(frozen=True)
class OnnxOptions:
    """Each field is the `build` option of the same name; see docs/networks.md."""

    mean: Sequence[float] | None = None
    deviation: Sequence[float] | None = None
    channel: int | None = None
    ends_in: str | None = None
    output_name: str | None = None
    tile: int | None = None

    def __post_init__(self) -> None:
        if self.ends_in not in (None, *ENDINGS):
            raise SettingsError(f"ends in {self.ends_in}: must be one of {', '.join(ENDINGS)}")
        for name in ("mean", "deviation"):
            if isinstance(value := getattr(self, name), (int, float)):
                object.__setattr__(self, name, [value])
