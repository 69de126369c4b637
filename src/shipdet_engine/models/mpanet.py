"""MPANet as its authors' checkpoints compute it."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from shipdet_engine.models.network import Network, Weights, shape_of

HEADS = 8


@dataclass(frozen=True)
class Layout:
    tile: int = 256
    branches: int = 3
    channels: int = 1

    def __post_init__(self) -> None:
        if self.tile % 32 or not 32 <= self.tile <= 1024:
            raise ValueError(f"its tile of {self.tile} is not a multiple of 32 up to 1024")
        if self.branches not in (1, 2, 3) or self.channels not in (1, 3):
            raise ValueError("it must have 1 to 3 branches, and 1 or 3 input channels")


@dataclass(frozen=True)
class Branch:
    suffix: str
    patches: int  # along a side
    stem: int
    stem_relu: bool
    stages: tuple[tuple[int, int], ...]  # blocks and stride; the inner width doubles from 16
    first_decoder: int


# A network of n branches has the first n.
BRANCHES = (
    Branch("", 1, 8, True, ((1, 1), (2, 2)), 4),
    Branch("_p", 4, 64, True, ((1, 1), (2, 2), (4, 2), (4, 1)), 1),
    Branch("_p2", 2, 64, False, ((1, 1), (2, 2), (2, 2)), 1),
)


class AxialAttention(nn.Module):
    """Along columns or rows. Given their `length`, it has relative positions."""

    def __init__(self, width: int, along_rows: bool, length: int | None) -> None:
        super().__init__()
        self.along_rows, self.length, self.group = along_rows, length, width // HEADS
        self.qkv_transform = nn.Conv1d(width, 2 * width, 1, bias=False)
        self.bn_qkv = nn.BatchNorm1d(2 * width)
        self.bn_similarity = nn.BatchNorm2d(3 * HEADS if length else HEADS)
        self.bn_output = nn.BatchNorm1d(2 * width if length else width)
        if length:
            self.relative = nn.Parameter(
                torch.randn(2 * self.group, 2 * length - 1) / self.group**0.5
            )

    def forward(self, x: Tensor) -> Tensor:
        x = x.permute(0, 2, 1, 3) if self.along_rows else x.permute(0, 3, 1, 2)
        batch, count, width, length = x.shape
        lines, sizes = batch * count, [self.group // 2, self.group // 2, self.group]
        qkv = self.bn_qkv(self.qkv_transform(x.reshape(lines, width, length)))
        query, key, value = qkv.reshape(lines, HEADS, -1, length).split(sizes, dim=2)
        scores = query.transpose(-1, -2) @ key
        if self.length:
            places = torch.arange(length, device=x.device)
            tables = self.relative[:, places[:, None] - places + length - 1].split(sizes)
            by_query = torch.einsum("bgci,cij->bgij", query, tables[0])
            by_key = torch.einsum("bgci,cij->bgij", key, tables[1]).transpose(-1, -2)
            scores = self.bn_similarity(torch.cat([scores, by_query, by_key], dim=1))
            shares = scores.reshape(lines, 3, HEADS, length, length).sum(dim=1).softmax(dim=3)
            both = (
                value @ shares.transpose(-1, -2),
                torch.einsum("bgij,cij->bgci", shares, tables[2]),
            )
            x = self.bn_output(torch.cat(both, dim=3).reshape(lines, 2 * width, length))
            x = x.reshape(batch, count, width, 2, length).sum(dim=3)
        else:
            x = value @ self.bn_similarity(scores).softmax(dim=3).transpose(-1, -2)
            x = self.bn_output(x.reshape(lines, width, length)).reshape(batch, count, width, length)
        return x.permute(0, 2, 1, 3) if self.along_rows else x.permute(0, 2, 3, 1)


class AxialBlock(nn.Module):
    def __init__(self, inputs: int, inner: int, stride: int, length: int | None) -> None:
        super().__init__()
        self.stride = stride
        self.conv_down = nn.Conv2d(inputs, inner, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(inner)
        self.hight_block = AxialAttention(inner, False, length)
        self.width_block = AxialAttention(inner, True, length)
        self.conv_up = nn.Conv2d(inner, 2 * inner, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(2 * inner)
        self.downsample: nn.Module = nn.Identity()
        if inputs != 2 * inner:
            shortcut = nn.Conv2d(inputs, 2 * inner, 1, stride, bias=False)
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(2 * inner))

    def forward(self, x: Tensor) -> Tensor:
        y = self.width_block(self.hight_block(self.bn1(self.conv_down(x)).relu()))
        if self.stride > 1:
            y = functional.avg_pool2d(y, self.stride)
        return (self.bn2(self.conv_up(y.relu())) + self.downsample(x)).relu()


class MPANet(Network):
    """Grey / 255 (N, channels, S, S) to two channels, of which the second is the ship logit."""

    architecture, title, layout_type = "mpanet", "MPANet", Layout
    telltale = "layer1.0.hight_block.relative"
    never_run = r"adjust_p\.|layer\w+\.\d+\.conv1\.|.*\.flatten_index$"
    grey_mean, grey_deviation = 0.0, 255.0

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout, self.tile, self.channels = layout, layout.tile, layout.channels
        self.branches = BRANCHES[: layout.branches]
        for branch in self.branches:
            self._add_branch(branch)
        self.decoderf = nn.Conv2d(16, 16, 3, padding=1)
        self.adjust = nn.Conv2d(16, 2, 1)

    @classmethod
    def layout_of(cls, weights: Weights) -> Layout:
        tile = shape_of(weights, cls.telltale, 2)[1] + 1
        branches = 3 if "conv1_p2.weight" in weights else 2 if "conv1_p.weight" in weights else 1
        return Layout(tile, branches, shape_of(weights, "conv1.weight", 4)[1])

    @property
    def head(self) -> nn.Conv2d:
        return self.adjust

    def forward(self, image: Tensor) -> Tensor:
        """As published: one patch at a time."""

        def patch_by_patch(branch: Branch) -> Tensor:
            rows = (row.chunk(branch.patches, 3) for row in image.chunk(branch.patches, 2))
            return torch.cat([torch.cat([self._run(branch, p) for p in row], 3) for row in rows], 2)

        return self._finish([patch_by_patch(branch) for branch in self.branches])

    def crop_logits(self, grey: Tensor) -> Tensor:
        """All patches in one batch: faster, and BatchNorm then sees them as inference does."""

        def at_once(branch: Branch) -> Tensor:
            x = torch.cat(torch.cat(image.chunk(branch.patches, 2)).chunk(branch.patches, 3))
            x = torch.cat(self._run(branch, x).chunk(branch.patches), 3)
            return torch.cat(x.chunk(branch.patches), 2)

        image = self.normalise(grey)
        return self._finish([at_once(branch) for branch in self.branches])[:, 1:]

    def initialise(self) -> None:
        """Start with quiet attention, so that the convolutions learn first."""
        for module in self.modules():
            if isinstance(module, AxialBlock):
                nn.init.constant_(module.bn2.weight, 0.1)

    def _add_branch(self, branch: Branch) -> None:
        def add(kind: str, number: int, module: nn.Module) -> None:
            self.add_module(f"{kind}{number}{branch.suffix}", module)

        stem = (self.channels, branch.stem, 7, 2, 3), (branch.stem, 128, 3, 1, 1)
        for number, sizes in enumerate((*stem, (128, branch.stem, 3, 1, 1)), 1):
            add("conv", number, nn.Conv2d(*sizes, bias=False))
            add("bn", number, nn.BatchNorm2d(sizes[1]))

        width, side, widths = branch.stem, self.tile // 2, []
        for number, (count, stride) in enumerate(branch.stages, 1):
            inner, blocks = 8 << number, []
            for step in (stride, *[1] * (count - 1)):
                blocks.append(AxialBlock(width, inner, step, side if branch.patches == 1 else None))
                width, side = 2 * inner, side // step
            add("layer", number, nn.Sequential(*blocks))
            widths.append(width)
        outputs = [widths[stage] for stage, _ in _decoder_steps(branch)] + [16]
        for number, output in enumerate(outputs, branch.first_decoder):
            add("decoder", number, nn.Conv2d(width, output, 3, padding=1))
            width = output

    def _run(self, branch: Branch, x: Tensor) -> Tensor:
        def apply(kind: str, number: int, x: Tensor) -> Tensor:
            return self.get_submodule(f"{kind}{number}{branch.suffix}")(x)

        def double(x: Tensor) -> Tensor:
            return functional.interpolate(x, scale_factor=2, mode="bilinear")

        for number in (1, 2, 3):
            x = apply("bn", number, apply("conv", number, x))
            x = x.relu() if branch.stem_relu else x
        maps = []
        for number in range(1, len(branch.stages) + 1):
            maps.append(x := apply("layer", number, x))
        for number, (stage, up) in enumerate(_decoder_steps(branch), branch.first_decoder):
            x = apply("decoder", number, x)
            x = (double(x) if up else x).relu() + maps[stage]
        return double(apply("decoder", number + 1, x)).relu()

    def _finish(self, maps: list[Tensor]) -> Tensor:
        return self.adjust(self.decoderf(sum(maps[1:], maps[0])).relu())


def _decoder_steps(branch: Branch) -> list[tuple[int, bool]]:
    """For each step but the last: the stage that it adds, and whether it doubles to meet it."""
    strides = [stride for _, stride in branch.stages]
    # A last stage that does not stride is added to itself first.
    own = [(len(strides) - 1, False)] if strides[-1] == 1 else []
    return own + [(stage, strides[stage + 1] > 1) for stage in range(len(strides) - 2, -1, -1)]
