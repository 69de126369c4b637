"""What the rest of the package needs of an architecture. docs/networks.md shows how to add one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

Weights = dict[str, Tensor]


@dataclass(frozen=True)
class TrainedFor:
    """The pixels that weights expect, and their masks. Our checkpoints carry it to the manifest."""

    stretch_8_bit: bool = False
    pixel_size_m: float | None = None
    pixel_range_m: tuple[float, float] | None = None
    mask_excess: tuple[float, float] = (0.0, 0.0)


class Network(nn.Module):
    """`forward` is the published network. Attribute names are its authors' state-dict keys."""

    architecture: ClassVar[str]
    title: ClassVar[str]
    telltale: ClassVar[str]  # a key that only this architecture's checkpoints have
    never_run: ClassVar[str]  # a pattern for the keys that its authors save and never use
    layout_type: ClassVar[type]  # a dataclass of its sizes, whose defaults are the paper's
    grey_mean: ClassVar[float]
    grey_deviation: ClassVar[float]
    crop_step: ClassVar[int | None] = None  # if it can train on crops, their sides' common factor

    layout: Any
    tile: int
    channels: int
    trained_for = TrainedFor()

    @classmethod
    def layout_of(cls, weights: Weights) -> Any:
        """Raises ValueError, naming the key, if the weights fit no layout."""
        raise NotImplementedError

    @property
    def head(self) -> nn.Conv2d:
        """The last layer, whose last channel is the ship logit."""
        raise NotImplementedError

    def normalise(self, grey: Tensor) -> Tensor:
        return ((grey - self.grey_mean) / self.grey_deviation).expand(-1, self.channels, -1, -1)

    def logits(self, grey: Tensor) -> Tensor:
        """Grey levels (N, 1, S, S), from 0 to 255, to ship logits of the same shape."""
        return self(self.normalise(grey))[:, -1:]

    # The default training recipe uses these four. An architecture overrides what it needs to.

    def initialise(self) -> None:
        """Adjust PyTorch's own random weights."""

    def rate_of(self, parameter: str) -> float:
        """As a share of the recipe's learning rate."""
        return 1.0

    def crop_logits(self, grey: Tensor) -> Tensor:
        return self.logits(grey)

    @contextmanager
    def constrained(self) -> Iterator[None]:
        """Encloses one training step."""
        yield


def tensor_named(weights: Weights, key: str) -> Tensor:
    if not isinstance(weights.get(key), Tensor):
        raise ValueError(f"{key} is missing")
    return weights[key]


def shape_of(weights: Weights, key: str, rank: int, largest: int = 4096) -> tuple[int, ...]:
    """Sizes come from the file, so they are bounded before anything that large is made."""
    shape = tuple(tensor_named(weights, key).shape)
    if len(shape) != rank or not all(0 < size <= largest for size in shape):
        raise ValueError(f"{key} has shape {shape}, which no layout gives")
    return shape
