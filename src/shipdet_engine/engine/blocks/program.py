"""A graph as a list of steps, each of which makes one feature map, and how far each must reach."""

import json
import math
from dataclasses import asdict, dataclass
from itertools import accumulate

import numpy as np

from shipdet_engine.kernels.blocks import Convolution
from shipdet_engine.kernels.cells import CELL

PROGRAM_VERSION = 2  # cached plans are tied to it, so it must rise when lowering changes
TILES = "tiles"  # the program's input
QUERIES = "queries"  # a context island's last input
ALIGNMENT = 64


@dataclass(frozen=True)
class Step:
    """`op` is convolve, pool, double, interleave, island, or context: an island for one ViT."""

    op: str
    output: str
    inputs: list[str]
    channels: int
    side: int
    skip: str | None = None  # a map that a convolution adds before its activation
    kernel: int = 1
    slope: float = 1.0
    stride: int = 1
    dilation: int = 1
    pad: int = 0
    pooled: bool = False
    mode: str = ""  # of doubling

    @property
    def reads(self) -> list[str]:
        return self.inputs + ([self.skip] if self.skip else [])


@dataclass(frozen=True)
class Program:
    """The last step makes the logits. `arrays` has each step's weights, or its island's ONNX."""

    tile: int
    steps: list[Step]
    arrays: dict[str, np.ndarray]

    def to_bytes(self) -> bytearray:
        arrays = {name: (each.dtype.str, each.shape) for name, each in self.arrays.items()}
        header = json.dumps([self.tile, list(map(asdict, self.steps)), arrays]).encode() + b"\n"
        parts = header, *(each.tobytes() for each in self.arrays.values())
        return bytearray().join(part.ljust(_padded(len(part))) for part in parts)

    @classmethod
    def from_bytes(cls, data: bytearray) -> "Program":
        """The arrays are views of `data`."""
        end = data.index(b"\n")
        tile, steps, listed = json.loads(data[:end])
        sizes = (np.dtype(kind).itemsize * math.prod(shape) for kind, shape in listed.values())
        starts = accumulate(map(_padded, sizes), initial=_padded(end + 1))
        arrays = {
            name: np.ndarray(shape, kind, data, start)
            for (name, (kind, shape)), start in zip(listed.items(), starts, strict=False)
        }
        return cls(tile, [Step(**each) for each in steps], arrays)

    def convolution(self, step: Step) -> Convolution:
        taps, bias = (self.arrays[f"{step.output}/{key}"] for key in ("taps", "bias"))
        return Convolution(
            taps, bias, step.slope, step.stride, step.dilation, step.pad, step.pooled
        )

    def reaches(
        self, encoder: list[int], decoder: list[int], true_context: bool = True, again: bool = False
    ) -> dict[str, float]:
        """For each map that is computed, how many of the tile's pixels round the wanted cells.

        That is as far as the logits depend on it, but for the halos of the `encoder` and `decoder`,
        which are by level. With no halos the logits are exact. When a tile is run `again`, its
        islands have kept their inputs.
        """
        scales = {step.output: self.tile // step.side for step in self.steps}
        constant, decoding = set[str](), set[str]()
        for step in self.steps:
            follows_constants = step.reads and constant.issuperset(step.reads)
            if (step.op == "context" and not true_context) or follows_constants:
                constant.add(step.output)
            if step.op in ("double", "interleave") or decoding.intersection(step.reads):
                decoding.add(step.output)

        wanted: dict[str, float] = {self.steps[-1].output: 0}
        for step in reversed(self.steps):
            if (reach := wanted.get(step.output)) is None:
                continue
            scale, halos = scales[step.output], decoder if step.output in decoding else encoder
            if reach < math.inf:
                # A pixel larger than a cell need not start where the cell does.
                reach = -(-reach // scale) * scale + scale * (scale > CELL)
                level = scale.bit_length() - 1
                if level < len(halos) and step.op not in ("double", "interleave"):
                    reach = min(reach, halos[level])
            wanted[step.output] = reach
            if again and _looks(step) == math.inf:
                continue
            for name in set(step.reads) - constant - {TILES}:
                farther = _looks(step) * scales[name] if name in step.inputs else 0
                wanted[name] = max(wanted.get(name, 0), reach + farther)
        return wanted


def _looks(step: Step) -> float:
    """How many of its input's pixels a step looks beyond the pixel that it makes."""
    if step.op == "convolve":
        return max(step.pad, (step.kernel - 1) * step.dilation - step.pad)
    return {"pool": 0, "interleave": 0, "double": 1}.get(step.op, math.inf)


def _padded(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
