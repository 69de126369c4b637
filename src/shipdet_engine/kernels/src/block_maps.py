"""What every block kernel reads and writes, in Halide.

A feature map is a stack of blocks, and a table from each place in each tile to its slot in that
stack. The table has a border of one block, whose slot holds the zeros that pad a convolution.
Channels lie in chunks of 16. Halide lists axes innermost first, the reverse of NumPy's order.
"""

from typing import Any

import halide as hl

CHUNK = 16
F32, I32, I16 = hl.Float(32), hl.Int(32), hl.Int(16)
# Channel in its chunk, column and row in the block, chunk, block in its group, and group.
c, x, y, k, t, g = (hl.Var(name) for name in "cxyktg")
i, j, outer, inner = (hl.Var(name) for name in ("i", "j", "outer", "inner"))
Kernel = tuple[hl.Func, list[Any]]  # the output, and the arguments that come before it


def packed(buffer: Any, *extents: int) -> Any:
    """Contiguous and from 0, with these first extents, so that their offsets are constants."""
    stride: Any = 1
    for axis in range(buffer.dimensions()):
        buffer.dim(axis).set_min(0).set_stride(stride)
        if axis < len(extents):
            buffer.dim(axis).set_extent(extents[axis])
        stride = stride * (extents[axis] if axis < len(extents) else buffer.dim(axis).extent())
    return buffer


def array(kind: hl.Type, rank: int, *extents: int) -> hl.ImageParam:
    return packed(hl.ImageParam(kind, rank), *extents)


def inside(index: Any, buffer: hl.ImageParam, axis: int) -> hl.Expr:
    return hl.unsafe_promise_clamped(index, 0, buffer.dim(axis).max())


def held(index: Any, buffer: hl.ImageParam, axis: int) -> hl.Expr:
    """Unlike `inside`, this leaves Halide sure that one index is one place."""
    return hl.clamp(index, 0, buffer.dim(axis).max())


class Places:
    """The list of blocks to compute: each one's tile, and its first row and column there."""

    def __init__(self) -> None:
        self.list = array(I32, 3, 3)
        self.tile, self.top, self.left = (
            hl.unsafe_promise_clamped(self.list[axis, t, g], 0, 1 << 14) * scale
            for axis, scale in enumerate((1, 4, 4))
        )


class Map:
    def __init__(self, at: Places) -> None:
        self.blocks, self.slots, self._at = array(F32, 5, CHUNK, 4, 4), array(I32, 3), at
        self.arguments, self.chunks = [self.blocks, self.slots], self.blocks.dim(3).extent()

    def __call__(self, channel: Any, col: Any, row: Any, chunk: Any) -> hl.Expr:
        place = col // 4 + 1, row // 4 + 1, self._at.tile
        slot = self.slots[tuple(inside(n, self.slots, axis) for axis, n in enumerate(place))]
        chunk, slot = inside(chunk, self.blocks, 3), inside(slot, self.blocks, 4)
        return self.blocks[channel, col % 4, row % 4, chunk, slot]


class Ending:
    """What follows a convolution's sum: its bias, a residual, and a leaky rectifier."""

    def __init__(self, at: Places) -> None:
        self._bias, self.skip, self._slope = array(F32, 2, CHUNK), Map(at), hl.Param(F32)
        self._at, self.arguments = at, [self._bias, *self.skip.arguments, self._slope]

    def __call__(self, total: hl.Expr, out: hl.Func | None = None) -> hl.Func:
        value = total + self._bias[c, k] + self.skip(c, self._at.left + x, self._at.top + y, k)
        return blocks_of(hl.max(value, value * self._slope), out)


def blocks_of(value: hl.Expr, out: hl.Func | None = None) -> hl.Func:
    out = hl.Func() if out is None else out
    out[c, x, y, k, t, g] = value
    packed(out.output_buffer(), CHUNK, 4, 4)
    return out.bound(c, 0, CHUNK).bound(x, 0, 4).bound(y, 0, 4).parallel(g)
