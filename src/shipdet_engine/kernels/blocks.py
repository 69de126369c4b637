"""Feature maps as lists of 4 x 4 blocks, and the kernels of src/block_kernels.py over them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from shipdet_engine.kernels import _blocks  # type: ignore[attr-defined]

BLOCK, CHUNK = 4, 16  # pixels along a block's side, and channels that lie together
GROUP_STEP, MOST_GROUP = 6, 24  # the blocks that share a pass over a kernel's weights
PADDING, SKIPPED, FIRST = 0, 1, 2  # the slots of zeros, of every block not computed, and the rest
ROUNDED_LENGTH = 32_000  # of a vector of 16-bit weights: its products stay within 32 bits
NARROWEST_ROUNDED = 64  # outputs; with fewer, rounding the inputs costs more than it saves
INSTRUCTION_SET = ("SSE4.1", "AVX2", "AVX-512")[_blocks.NEWEST_SET]
use_threads = _blocks.use_threads


def chunks_for(channels: int) -> int:
    return -(-channels // CHUNK)


def aligned(size: int) -> np.ndarray:
    """Uninitialised floats that start on a cache line."""
    spare = np.empty(size + CHUNK, np.float32)
    return spare[-spare.ctypes.data % (4 * CHUNK) // 4 :][:size]


class BlockList:
    """The `needed` blocks of some tiles, from an array of (tiles, block rows, block columns)."""

    def __init__(self, needed: np.ndarray) -> None:
        found = np.flatnonzero(needed).astype(np.int32)
        tiles, rows, cols = needed.shape
        self.count, groups = len(found), max(1, -(-len(found) // MOST_GROUP))
        group = GROUP_STEP * max(1, -(-self.count // (groups * GROUP_STEP)))
        # The last group is filled up with copies of the first tile's corner.
        self.grouped = np.zeros((groups, group, 3), np.int32)
        self.places = places = self.grouped.reshape(-1, 3)[: self.count]
        lines = found // cols
        places[:, 0] = tile = lines // rows
        places[:, 1], places[:, 2] = lines - tile * rows, found - lines * cols
        self.slots = np.full((tiles, rows + 2, cols + 2), SKIPPED, np.int32)
        self.slots[:, :: rows + 1] = self.slots[:, :, :: cols + 1] = PADDING
        self._bordered = bordered = found + 2 * lines + (2 * tile + 1) * (cols + 2) + 1
        self.slots.reshape(-1)[bordered] = np.arange(FIRST, FIRST + self.count, dtype=np.int32)

    def extended(self, rings: int) -> "BlockList":
        """Skipped blocks this near to the list now read as their neighbour in it."""
        slots, added = self.slots.reshape(-1), [self._bordered]
        for step in (self.slots.shape[2], 1) * rings:
            # Only those added since the last step along this axis can still have a free side.
            edge, fresh = np.concatenate(added[-2:]), []
            for move in (step, -step):
                free = edge[slots[edge + move] == SKIPPED]
                slots[free + move] = slots[free]
                fresh.append(free + move)
            added.append(np.concatenate(fresh))
        return self

    def floats(self, channels: int) -> int:
        """The size of a map over this list."""
        return (FIRST + self.grouped.size // 3) * chunks_for(channels) * BLOCK**2 * CHUNK

    @cached_property
    def nothing(self) -> np.ndarray:
        """The slots of a map that is zero everywhere."""
        return np.zeros(self.slots.shape, np.int32)


class BlockMap:
    """A feature map in `memory`. A block outside the list reads as the channels' `fill`."""

    def __init__(
        self, at: BlockList, channels: int, memory: np.ndarray, fill: np.ndarray | None = None
    ) -> None:
        self.at, self.channels = at, channels
        self.blocks = memory[: at.floats(channels)].reshape(
            -1, chunks_for(channels), BLOCK, BLOCK, CHUNK
        )
        self.blocks[PADDING] = 0
        self.blocks[SKIPPED] = 0 if fill is None else fill.reshape(-1, 1, 1, CHUNK)
        self.computed = self.blocks[FIRST : FIRST + at.count]
        self.grouped = self.blocks[FIRST:].reshape(*at.grouped.shape[:2], *self.blocks.shape[1:])

    def take(self, array: np.ndarray) -> None:
        """From (tiles, channels, rows, columns)."""
        if self.channels % CHUNK:
            self.computed[:, -1] = 0
        for ours, theirs in self._chunks(array):
            ours[...] = theirs[tuple(self.at.places.T)]

    def put(self, array: np.ndarray) -> None:
        """The computed blocks, into their places in (tiles, channels, rows, columns)."""
        for ours, theirs in self._chunks(array):
            theirs[tuple(self.at.places.T)] = ours

    def array(self) -> np.ndarray:
        """Of a map that is computed everywhere."""
        tiles, rows, cols = self.at.slots.shape
        array = np.empty((tiles, self.channels, BLOCK * (rows - 2), BLOCK * (cols - 2)), np.float32)
        self.put(array)
        return array

    def channel_means(self) -> np.ndarray:
        return self.computed.mean(axis=(0, 2, 3), dtype=float).astype(np.float32).ravel()

    def run(self, kernel: str, *arguments: "BlockMap | np.ndarray | float") -> None:
        flat = [
            part
            for each in arguments
            for part in ((each.blocks, each.at.slots) if isinstance(each, BlockMap) else (each,))
        ]
        getattr(_blocks, kernel)(self.at.grouped, *flat, self.grouped)

    def _chunks(self, array: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        tiles, channels, rows, cols = array.shape
        split = array.reshape(tiles, channels, rows // BLOCK, BLOCK, cols // BLOCK, BLOCK)
        for chunk in range(chunks_for(channels)):
            theirs = split[:, chunk * CHUNK :][:, :CHUNK].transpose(0, 2, 4, 3, 5, 1)
            yield self.computed[:, chunk, :, :, : theirs.shape[-1]], theirs


@dataclass(frozen=True)
class Convolution:
    """`taps` are as `packed_taps` gives them. A `slope` of 0 is a ReLU, and of 1 no activation."""

    taps: np.ndarray
    bias: np.ndarray  # (chunks, CHUNK)
    slope: float = 1.0
    stride: int = 1
    dilation: int = 1
    pad: int = 0
    pooled: bool = False  # 2 x 2, which only a convolution of the tiles can be

    @property
    def is_winograd(self) -> bool:
        _, side, _, inputs, _ = self.taps.shape
        return (side, self.stride, self.dilation, self.pad) == (3, 1, 1, 1) and inputs > 1

    @property
    def multiplications(self) -> int:
        """For one block."""
        return self.taps.size * BLOCK**2 * 4**self.pooled // 4**self.is_winograd

    def __call__(
        self,
        out: BlockMap,
        sources: list[BlockMap] | np.ndarray,
        skip: BlockMap | None = None,
        rounded: bool = False,
    ) -> None:
        """`sources` are one or two maps, or else plain tiles of one channel.

        If it may be `rounded`, a wide Winograd convolution multiplies in 16-bit integers.
        """
        residual = (skip,) if skip else (out.blocks[:1], out.at.nothing)
        ending = self.bias, *residual, self.slope
        if isinstance(sources, np.ndarray):
            kernel = "pooled_stem" if self.pooled else "stem"
            out.run(kernel, sources, self.taps, *ending, self.stride, self.pad)
        elif self.is_winograd and rounded and self.bias.size >= NARROWEST_ROUNDED:
            out.run(f"rounded_{len(sources)}", *sources, *self._rounded, *ending, out.grouped)
        elif self.is_winograd:
            out.run(f"winograd_{len(sources)}", *sources, self._transformed, *ending, out.grouped)
        elif (self.taps.shape[1], self.stride, self.pad) == (1, 1, 0):
            out.run(f"pointwise_{len(sources)}", *sources, self.taps, *ending)
        else:
            geometry = self.stride, self.dilation, self.pad
            out.run(f"direct_{len(sources)}", *sources, self.taps, *ending, *geometry)

    @cached_property
    def _transformed(self) -> np.ndarray:
        return self._transform()

    @cached_property
    def _rounded(self) -> tuple[np.ndarray, np.ndarray]:
        """With the inputs in pairs, and the size of a step for each product and output."""
        weights = self._transform()
        steps = np.sqrt(np.einsum("...io,...io->...o", weights, weights) + 1e-30) / ROUNDED_LENGTH
        np.rint(np.divide(weights, steps[..., None, :], out=weights), out=weights)
        pairs = aligned(weights.size // 2).view(np.int16).reshape(*steps.shape[:3], -1, CHUNK, 2)
        pairs[..., 0], pairs[..., 1] = weights[..., 0::2, :], weights[..., 1::2, :]
        return pairs, steps

    def _transform(self) -> np.ndarray:
        chunks, _, _, inputs, _ = self.taps.shape
        weights = aligned(4 * self.taps.size).reshape(chunks, 6, 6, inputs, CHUNK)
        _blocks.winograd_weights(self.taps, weights)
        return weights


def packed_taps(kernel: np.ndarray, widths: list[int] | None) -> np.ndarray:
    """From (outputs, inputs, rows, columns). The inputs are maps of those `widths`, or tiles."""
    if widths:
        parts = np.split(kernel, np.cumsum(widths)[:-1], axis=1)
        kernel = np.concatenate([in_chunks(part, axis=1) for part in parts], axis=1)
    kernel = in_chunks(kernel).reshape(-1, CHUNK, *kernel.shape[1:])
    return np.ascontiguousarray(kernel.transpose(0, 3, 4, 2, 1), np.float32)


def in_chunks(array: np.ndarray, axis: int = 0) -> np.ndarray:
    """With zeros up to a whole number of chunks."""
    return np.pad(array, [(0, -n % CHUNK * (each == axis)) for each, n in enumerate(array.shape)])


@cache
def doubling(side: int, mode: str) -> tuple[np.ndarray, np.ndarray]:
    """For each of `side` outputs, the first input that it mixes and the share of the next."""
    steps, last = np.arange(side), side // 2 - 1
    wanted = {
        "nearest": steps // 2,
        "align_corners": steps * last / (side - 1),
        "half_pixel": (steps / 2 - 0.25).clip(0, last),
    }[mode]
    return wanted.astype(np.int32), (wanted % 1).astype(np.float32)
