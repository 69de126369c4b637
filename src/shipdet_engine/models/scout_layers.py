"""The scout's shape, which its export needs without PyTorch."""

from typing import NamedTuple


class Layer(NamedTuple):
    """It is residual if it keeps the shape of its input."""

    inputs: int
    outputs: int
    pooled: bool = False  # its output is halved
    side: int = 3
    stride: int = 1


# Only the first strides, so that all the others run as Winograd convolutions. It pools as well,
# since a longer stride would need a set of filters for each place that a speck can lie in.
LAYERS = (
    Layer(1, 16, pooled=True, side=4, stride=2),
    Layer(16, 32, pooled=True),
    Layer(32, 32),
    Layer(32, 32, pooled=True),
    Layer(32, 64),
    Layer(64, 64),
    Layer(64, 64),
)
