"""The scout: a network of 2.9 GFLOP a 1024 tile, with one logit for each 16 x 16 cell."""

from torch import Tensor, nn

from shipdet_engine.models.scout_layers import LAYERS


class Scout(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convs, self.norms, inputs = nn.ModuleList(), nn.ModuleList(), 1
        for outputs, side, stride in LAYERS:
            self.convs.append(nn.Conv2d(inputs, outputs, side, stride, 1, bias=False))
            self.norms.append(nn.BatchNorm2d(outputs))
            inputs = outputs
        self.head = nn.Conv2d(inputs, 1, 1)
        # Filters that ignore the level of the sea learn faint specks much sooner.
        first = self.get_parameter("convs.0.weight").data[4:]
        first -= first.mean(dim=(2, 3), keepdim=True)

    def features(self, x: Tensor) -> Tensor:
        for conv, norm, (_, _, stride) in zip(self.convs, self.norms, LAYERS, strict=True):
            y = norm(conv(x))
            x = (y + x if stride == 1 else y).relu()
        return x

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))
