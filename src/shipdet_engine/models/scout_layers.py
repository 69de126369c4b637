"""The scout's shape, which its export needs without PyTorch."""

from typing import NamedTuple


class Layer(NamedTuple):
    """It is residual if it keeps the shape of its input."""

    inputs: int
    outputs: int
    pooled: bool = False  # its output is halved
    side: int = 3
    stride: int = 1


# Only the first strides, so that all the others run as Winograd convolutions.
LAYERS = (
    Layer(1, 16, side=6, stride=4),
    Layer(16, 32, pooled=True),
    Layer(32, 32),
    Layer(32, 32, pooled=True),
    Layer(32, 64),
    Layer(64, 64),
    Layer(64, 64),
)
