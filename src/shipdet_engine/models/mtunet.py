"""MTU-Net as its authors' checkpoints compute it. Attribute names are their state-dict keys."""

from collections import OrderedDict
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

TILE = 1024
TOKENS = (TILE // 16) ** 2
MLP_WIDTH = 4096
GREY_MEAN = 0.1583 * 255
GREY_DEVIATION = 0.0885 * 255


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
        weights = torch.softmax(query @ key.transpose(1, 2) * self.scale, dim=-1)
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


class MTUNet(nn.Module):
    """Normalised grey (N, 3, S, S) to logits (N, 1, S, S). S is 1024, or less on training crops."""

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

    def forward(self, image: Tensor) -> Tensor:
        maps = self.encode(image)
        return self.decode(maps, self.context(maps))

    def encode(self, image: Tensor) -> list[Tensor]:
        maps = [self.conv0_0(image)]
        for level in (self.conv1_0, self.conv2_0, self.conv3_0, self.conv4_0):
            maps.append(level(functional.max_pool2d(maps[-1], 2)))
        return maps

    def context(self, maps: list[Tensor]) -> Tensor:
        branches = self.vit2(maps[3]), self.vit3(maps[2]), self.vit4(maps[1]), self.vit5(maps[0])
        return torch.cat(branches, dim=1)

    def decode(self, maps: list[Tensor], context: Tensor) -> Tensor:
        x = self.conv3_1_1(torch.cat([context, maps[4]], dim=1))
        levels = self.conv3_1, self.conv2_2, self.conv1_3, self.conv0_4
        for level, skip in zip(levels, maps[3::-1], strict=True):
            doubled = functional.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
            x = level(torch.cat([skip, doubled], dim=1))
        return self.final(x)


def normalise(grey: Tensor) -> Tensor:
    """Grey levels (N, 1, S, S) from 0 to 255, as the network's input."""
    return ((grey - GREY_MEAN) / GREY_DEVIATION).expand(-1, 3, -1, -1)
