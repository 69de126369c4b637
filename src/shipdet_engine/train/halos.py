"""Teaches MTU-Net to need little of what lies round a ship, which is most of a screen's work."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from shipdet_engine.kernels.cells import CELL
from shipdet_engine.models.mtunet import Block

HALO = 16  # in the input's pixels
NARROWER = {"conv1_3.0": 8, "conv0_4.0": 4}
MARKED_ABOVE = -2.0  # logit
SHARE_SCREENED = 1 / 3  # of a batch


def halo_disagreement(
    network: nn.Module, run: Callable[[Tensor], Tensor], grey: Tensor, logits: Tensor
) -> Tensor:
    """About the IoU that the first few crops lose when they are run as a screen would run them."""
    few = math.ceil(SHARE_SCREENED * len(grey))
    grey, dense = grey[:few], logits[:few]
    cells = functional.max_pool2d(dense.detach(), CELL) > MARKED_ABOVE
    marked = functional.interpolate(cells.float(), scale_factor=CELL)
    with means_beyond_halos(network, marked):
        screened = run(grey)
    change = screened.sigmoid() - dense.sigmoid()
    # The first term pulls as hard on a slight change as on a large one, and the second on a ship
    # that comes or goes altogether.
    disagreement = change.abs() + change * (screened - dense) / 2
    return (disagreement * marked).sum() / (dense.detach().sigmoid().sum() + 100)


@contextmanager
def means_beyond_halos(network: nn.Module, marked: Tensor) -> Iterator[None]:
    """More than a halo from a marked pixel, each layer gives only its mean over some crop."""

    @cache
    def near(halo: int, side: int) -> Tensor:
        stride = marked.shape[-1] // side
        reach = halo // stride
        return functional.max_pool2d(marked[..., ::stride, ::stride], 2 * reach + 1, 1, reach) > 0

    def cut(halo: int, layer: Tensor) -> Tensor:
        means = layer.detach().mean(dim=(2, 3), keepdim=True).roll(1, 0)
        return torch.where(near(halo, layer.shape[-1]), layer, means)

    with ExitStack() as hooks:
        for name, block in network.named_modules():
            if isinstance(block, Block):
                within = partial(cut, NARROWER.get(name, HALO))
                inner = block.conv2.register_forward_pre_hook(lambda _, x, f=within: f(x[0]))
                outer = block.register_forward_hook(lambda _, x, y, f=within: f(y))
                hooks.callback(inner.remove)
                hooks.callback(outer.remove)
        yield
