"""MTU-Net as its authors' checkpoints compute it."""

import math
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from shipdet_engine.models.network import Network, Weights, shape_of

TILE = 1024
TOKENS = (TILE // 16) ** 2
MLP_WIDTH = 4096
CONTEXT_RATE = 0.1  # of the learning rate: with no BatchNorm, the ViTs' weights grow unchecked
LARGEST_SCORE = 100.0
OWN_CONTEXT_SHARE = 0.1  # of training steps


@dataclass(frozen=True)
class Layout:
    """The widths of the five levels and the blocks in stages 1 to 4. Defaults are the paper's."""

    widths: tuple[int, ...] = (16, 32, 64, 128, 256)
    depths: tuple[int, ...] = (2, 2, 2, 2)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, padding=1)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.shortcut: nn.Module = nn.Identity()
        if inputs != outputs:
            self.shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1), nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        y = functional.leaky_relu(self.bn1(self.conv1(x)), inplace=True)
        y = self.bn2(self.conv2(y))
        y += self.shortcut(x)
        return functional.leaky_relu(y, inplace=True)


def stage(inputs: int, outputs: int, depth: int = 1) -> nn.Sequential:
    return nn.Sequential(*(Block(outputs if i else inputs, outputs) for i in range(depth)))


def _scores(query: Tensor, key: Tensor) -> Tensor:
    """Too large, before too sharp a softmax, for the mixed precision of training."""
    if query.is_meta or not torch.is_autocast_enabled(query.device.type):
        return query @ key.transpose(-1, -2)
    with torch.autocast(query.device.type, enabled=False):
        return query.float() @ key.float().transpose(-1, -2)


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv_layer = nn.Linear(width, 3 * width, bias=False)
        self.out_attention = nn.Linear(width, width, bias=False)
        # The checkpoints multiply by this, where the paper divides by sqrt(width).
        self.scale = width / 2

    def forward(self, tokens: Tensor) -> Tensor:
        qkv = self.qkv_layer(tokens)
        query, key, value = qkv[..., 0::3], qkv[..., 1::3], qkv[..., 2::3]
        weights = torch.softmax(_scores(query, key) * self.scale, dim=-1)
        return self.out_attention(weights @ value)


class TransformerBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.multi_head_attention = Attention(width)
        # Slot 2 held the authors' dropout, and the keys count it.
        layers = nn.Linear(width, MLP_WIDTH), nn.GELU(), nn.Identity(), nn.Linear(MLP_WIDTH, width)
        self.mlp = nn.Sequential(OrderedDict(mlp_layers=nn.Sequential(*layers)))
        self.layer_norm1 = nn.LayerNorm(width)
        self.layer_norm2 = nn.LayerNorm(width)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = self.layer_norm1(tokens + self.multi_head_attention(tokens))
        return self.layer_norm2(tokens + self.mlp(tokens))


class ViT(nn.Module):
    """One context branch. Each token gathers a `points` x `points` lattice that spans the tile."""

    def __init__(self, channels: int, points: int, width: int) -> None:
        super().__init__()
        self.points = points
        self.embedding = nn.Parameter(0.02 * torch.randn(TOKENS + 1, width))
        self.cls_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.projection = nn.Linear(points * points * channels, width)
        blocks = nn.Sequential(TransformerBlock(width))
        self.transformer = nn.Sequential(OrderedDict(layer_blocks=blocks))

    def forward(self, features: Tensor) -> Tensor:
        batch, channels, side, _ = features.shape
        pitch = side // self.points
        lattice = features.reshape(batch, channels, self.points, pitch, self.points, pitch)
        tokens = self.projection(lattice.permute(0, 3, 5, 2, 4, 1).reshape(batch, pitch**2, -1))
        tokens = torch.cat([self.cls_token.expand(batch, -1, -1), tokens], dim=1)
        tokens = self.transformer(tokens + self.positions(pitch**2))
        return tokens[:, 1:].transpose(1, 2).reshape(batch, -1, pitch, pitch)

    def positions(self, count: int) -> Tensor:
        """A training crop has fewer tokens than a tile, and borrows rows at random."""
        if count == TOKENS:
            return self.embedding
        borrowed = 1 + torch.randperm(TOKENS)[:count]
        return torch.cat([self.embedding[:1], self.embedding[borrowed]])


class MTUNet(Network):
    """Normalised grey (N, 3, S, S) to logits (N, 1, S, S). S is 1024, or less on training crops."""

    architecture, title, layout_type = "mtunet", "MTU-Net", Layout
    telltale, never_run = "conv0_0.0.conv1.weight", r"(conv0_0_0|vit1|head)\."
    grey_mean, grey_deviation = 0.1583 * 255, 0.0885 * 255
    tile, channels, crop_step = TILE, 3, 16

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        w0, w1, w2, w3, w4 = layout.widths
        self.layout = layout
        self.conv0_0 = stage(3, w0)
        self.conv1_0 = stage(w0, w1, layout.depths[0])
        self.conv2_0 = stage(w1, w2, layout.depths[1])
        self.conv3_0 = stage(w2, w3, layout.depths[2])
        self.conv4_0 = stage(w3, w4, layout.depths[3])
        self.vit5 = ViT(w0, 16, w2)
        self.vit4 = ViT(w1, 8, w2)
        self.vit3 = ViT(w2, 4, w2)
        self.vit2 = ViT(w3, 2, w2)
        self.conv3_1_1 = stage(4 * w2 + w4, w4)
        self.conv3_1 = stage(w3 + w4, w3)
        self.conv2_2 = stage(w2 + w3, w2)
        self.conv1_3 = stage(w1 + w2, w1)
        self.conv0_4 = stage(w0 + w1, w0)
        self.final = nn.Conv2d(w0, 1, 1)

    @classmethod
    def layout_of(cls, weights: Weights) -> Layout:
        widths, depths = [], []
        for level in range(5):
            widths.append(shape_of(weights, f"conv{level}_0.0.conv1.weight", 4)[0])
            depth = 1
            while f"conv{level}_0.{depth}.conv1.weight" in weights:
                depth += 1
            depths.append(depth)
        return Layout(tuple(widths), tuple(depths[1:]))

    @property
    def head(self) -> nn.Conv2d:
        return self.final

    def forward(self, image: Tensor) -> Tensor:
        maps = self.encode(image)
        return self.decode(maps, self.context(maps))

    def encode(self, image: Tensor) -> list[Tensor]:
        maps = [self.conv0_0(image)]
        for level in (self.conv1_0, self.conv2_0, self.conv3_0, self.conv4_0):
            maps.append(level(functional.max_pool2d(maps[-1], 2)))
        return maps

    def context(self, maps: list[Tensor]) -> Tensor:
        branches = zip((self.vit2, self.vit3, self.vit4, self.vit5), maps[3::-1], strict=True)
        return torch.cat([vit(features) for vit, features in branches], dim=1)

    def decode(self, maps: list[Tensor], context: Tensor) -> Tensor:
        x = self.conv3_1_1(torch.cat([context, maps[4]], dim=1))
        levels = self.conv3_1, self.conv2_2, self.conv1_3, self.conv0_4
        for level, skip in zip(levels, maps[3::-1], strict=True):
            doubled = functional.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
            x = level(torch.cat([skip, doubled], dim=1))
        return self.final(x)

    @torch.no_grad()
    def initialise(self) -> None:
        """Start with quiet residual and context branches."""
        for module in self.modules():
            if isinstance(module, Block):
                module.bn2.weight.fill_(0.5)
            elif isinstance(module, Attention):
                module.qkv_layer.weight.mul_(0.2)
            elif isinstance(module, TransformerBlock):
                module.layer_norm2.weight.fill_(0.1)

    def rate_of(self, parameter: str) -> float:
        return CONTEXT_RATE if parameter.startswith("vit") else 1.0

    def crop_logits(self, grey: Tensor) -> Tensor:
        """Most steps give every crop the first one's mean context, so that none leans on its own.

        A screen gives the network a mean context too. Such a step also takes a fifth less time.
        """
        maps = self.encode(self.normalise(grey).contiguous(memory_format=torch.channels_last))
        if torch.is_grad_enabled() and torch.rand(()) < OWN_CONTEXT_SHARE:
            context = self.context(maps)
        else:
            side = min(*grey.shape[2:], 256)
            with torch.no_grad():
                corner = [x[:1, :, : side >> n, : side >> n] for n, x in enumerate(maps)]
                context = self.context(corner).mean(dim=(2, 3), keepdim=True)
            context = context.expand(len(grey), -1, *maps[4].shape[2:])
        return self.decode(maps, context.contiguous(memory_format=torch.channels_last))

    @contextmanager
    def constrained(self) -> Iterator[None]:
        """After a step, shrink Q and K wherever its attention scores passed the cap.

        Left alone, the scores reach a million within minutes, and the ViTs can never run in FP16.
        """
        peaks: dict[Attention, float] = {}

        @torch.no_grad()
        def note(attention: Attention, inputs: tuple[Tensor]) -> None:
            qkv = attention.qkv_layer(inputs[0])
            largest = _scores(qkv[..., 0::3], qkv[..., 1::3]).abs().max()
            peaks[attention] = attention.scale * float(largest)

        attentions = [module for module in self.modules() if isinstance(module, Attention)]
        hooks = [attention.register_forward_pre_hook(note) for attention in attentions]
        yield
        for hook in hooks:
            hook.remove()
        for attention, peak in peaks.items():
            if LARGEST_SCORE < peak < math.inf:
                weight = attention.qkv_layer.weight.data
                weight[torch.arange(len(weight)) % 3 < 2] *= math.sqrt(LARGEST_SCORE / peak)
