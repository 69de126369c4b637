"""Teaches MTU-Net to need little of what lies round a ship, which is most of a screen's work."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from shipdet_engine.kernels.cells import CELL
from shipdet_engine.models.mtunet import Block

HALO = 16  # in the input's pixels
NARROWER = {"conv1_3.0": 8, "conv0_4.0": 4}
MARKED_ABOVE = -2.0  # logit


def halo_disagreement(
    network: nn.Module, run: Callable[[Tensor], Tensor], grey: Tensor, logits: Tensor
) -> Tensor:
    """How far the busiest crop's logits move when it is run as a screen would run it."""
    busiest = int(logits.sigmoid().flatten(1).sum(1).argmax())
    grey, dense = grey[busiest, None], logits[busiest, None]
    cells = functional.max_pool2d(dense.detach(), CELL) > MARKED_ABOVE
    marked = functional.interpolate(cells.float(), scale_factor=CELL)
    with means_beyond_halos(network, marked):
        screened = run(grey)
    divergence = (screened.sigmoid() - dense.sigmoid()) * (screened - dense) / 2
    return (divergence * marked).sum() / (dense.detach().sigmoid().sum() + 100)


@contextmanager
def means_beyond_halos(network: nn.Module, marked: Tensor) -> Iterator[None]:
    """Each layer gives only its mean where it is more than a halo from a marked pixel."""

    def cut(halo: int, layer: Tensor) -> Tensor:
        stride = marked.shape[-1] // layer.shape[-1]
        reach = halo // stride
        near = functional.max_pool2d(marked[..., ::stride, ::stride], 2 * reach + 1, 1, reach)
        return torch.where(near > 0, layer, layer.detach().mean(dim=(0, 2, 3), keepdim=True))

    with ExitStack() as hooks:
        for name, block in network.named_modules():
            if isinstance(block, Block):
                near = partial(cut, NARROWER.get(name, HALO))
                inner = block.conv2.register_forward_pre_hook(lambda _, x, f=near: f(x[0]))
                outer = block.register_forward_hook(lambda _, x, y, f=near: f(y))
                hooks.callback(inner.remove)
                hooks.callback(outer.remove)
        yield
