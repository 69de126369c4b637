"""The scout: a network of 2 GFLOP a 1024 tile, with one logit for each 16 x 16 cell."""

from torch import Tensor, nn
from torch.nn import functional

from shipdet_engine.models.scout_layers import LAYERS


class Scout(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            nn.Conv2d(each.inputs, each.outputs, each.side, each.stride, 1, bias=False)
            for each in LAYERS
        )
        self.norms = nn.ModuleList(nn.BatchNorm2d(each.outputs) for each in LAYERS)
        self.head = nn.Conv2d(LAYERS[-1].outputs, 1, 1)
        # Filters that ignore the level of the sea learn faint specks much sooner.
        first = self.get_parameter("convs.0.weight").data[4:]
        first -= first.mean(dim=(2, 3), keepdim=True)

    def features(self, x: Tensor) -> Tensor:
        for conv, norm, layer in zip(self.convs, self.norms, LAYERS, strict=True):
            y = norm(conv(x))
            x = (y + x if layer.inputs == layer.outputs else y).relu()
            x = functional.max_pool2d(x, 2) if layer.pooled else x
        return x

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))
