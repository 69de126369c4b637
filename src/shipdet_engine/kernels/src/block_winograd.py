"""The 3 x 3 convolution of blocks by Winograd's F(4, 3), in FP32 or in 16-bit integers."""

from collections.abc import Callable
from typing import Any

import halide as hl
from block_maps import (
    CHUNK,
    F32,
    I16,
    Ending,
    Kernel,
    Map,
    Places,
    array,
    c,
    g,
    held,
    i,
    inner,
    j,
    k,
    outer,
    packed,
    t,
    x,
    y,
)

ROWS = 6  # blocks in a register tile: with two vectors each, they fill AVX2's registers
MOST_GROUP = 24  # blocks that share one pass over the weights
ROUNDED_LENGTH = 32_000
Factors = list[tuple[hl.Func, hl.Expr]]  # of each source, with its number of chunks
Multiply = Callable[[Factors, hl.Func, hl.Func], tuple[hl.Expr, list[Any]]]


def spread(d: list[hl.Expr]) -> list[hl.Expr]:
    """Winograd's F(4, 3) along one axis: six pixels to six factors."""
    a, b, e, f = d[4] - 4 * d[2], d[3] - 4 * d[1], d[4] - d[2], d[3] - d[1]
    return [4 * (d[0] - d[2]) + e, a + b, a - b, e + 2 * f, e - 2 * f, d[5] - d[3] - 4 * f]


def weigh(w: list[hl.Expr]) -> list[hl.Expr]:
    """Three taps to the six other factors."""
    a, b = w[0] + w[2], w[0] + 4 * w[2]
    sums = w[0], a + w[1], a - w[1], b + 2 * w[1], b - 2 * w[1], w[2]
    return [each * hl.f32(1 / n) for each, n in zip(sums, (4, -6, -6, 24, 24, 1), strict=True)]


def collect(m: list[hl.Expr]) -> list[hl.Expr]:
    """Six products to four pixels."""
    a, b, e, f = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return [m[0] + a + e, b + 2 * f, a + 4 * e, b + 8 * f + m[5]]


class Foresight:
    """Fetches what a group reads and writes next, while it multiplies and the memory is idle.

    Each of the 36 products fetches one block of each map, a cache line at a time. Of the sources
    it is the block below the next group's, since the rows above have been read already.
    """

    def __init__(self, at: Places, sources: list[Map], skip: Map) -> None:
        self.output = array(F32, 6, CHUNK, 4, 4)  # again, since Halide prefetches only inputs
        self._buffers = [self.output, skip.blocks, *(source.blocks for source in sources)]
        block, following = held(6 * j + i, at.list, 1), held(g + 1, at.list, 2)
        line, chunks = (0, t % 4, t // 4 % 4), self.output.dim(3).extent()
        self._lines = self.output[(*line, k, block, g)]
        for each, below, group in ((skip, 0, g), *((source, 1, following) for source in sources)):
            tile, row, col = (at.list[axis, block, group] for axis in range(3))
            place = enumerate((col + 1, row + 1 + below, tile))
            slot = each.slots[tuple(held(n, each.slots, axis) for axis, n in place)]
            chunk = held(k * each.chunks // chunks, each.blocks, 3)
            self._lines += each.blocks[(*line, chunk, held(slot, each.blocks, 4))]

    def __call__(self, total: hl.Expr) -> hl.Expr:
        """Halide prefetches only what a loop reads. These reads vanish once `t` is unrolled."""
        return hl.select((t % ROWS) * (t % ROWS) == 2, self._lines, total)

    def schedule(self, products: hl.Func) -> None:
        how = {"from": inner, "offset": 0, "strategy": hl.PrefetchBoundStrategy.NonFaulting}
        for buffer in self._buffers:
            products.prefetch(image=buffer, at=inner, **how)


def winograd_weights(vector: int) -> Kernel:
    taps, out = array(F32, 5, CHUNK), hl.Func()
    across = [hl.mux(i, weigh([taps[c, t, a, b, k] for a in range(3)])) for b in range(3)]
    out[c, t, i, j, k] = hl.mux(j, weigh(across))

    packed(out.output_buffer(), CHUNK)
    out.bound(c, 0, CHUNK).bound(i, 0, 6).bound(j, 0, 6).vectorize(c).unroll(i).unroll(j)
    return out, [taps]


def factors_of(source: Map, at: Places, out: hl.Func, vector: int) -> hl.Func:
    """The 36 factors of each block and channel. They are computed for each of `out`'s groups."""
    across, factors = hl.Func(), hl.Func()
    pixels = [source(c, at.left + n - 1, at.top + y - 1, k) for n in range(6)]
    across[c, i, y, k, t, g] = hl.mux(i, spread(pixels))
    factors[c, t, i, j, k, g] = hl.mux(j, spread([across[c, i, n, k, t, g] for n in range(6)]))

    for_each_group(factors, out).split(c, outer, inner, vector)
    factors.reorder(inner, j, i, outer, k, t).vectorize(inner).unroll(i).unroll(j)
    across.compute_at(factors, outer).vectorize(c).unroll(i).unroll(y)
    return factors


def for_each_group(func: hl.Func, out: hl.Func) -> hl.Func:
    # One more than the group, so that the 36 rows do not compete for the same cache sets.
    return func.compute_at(out, g).bound_storage(t, MOST_GROUP + 1)


def multiply(factors: Factors, sums: hl.Func, out: hl.Func) -> tuple[hl.Expr, list[Any]]:
    """Sums over the channels in `sums`. Returns each product, and the weights' arguments."""
    weights, first = array(F32, 5, CHUNK), 0
    sums[c, t, i, j, k, g] = 0.0
    for number, (each, chunks) in enumerate(factors):
        r = hl.RDom([(0, CHUNK), (0, chunks)])
        weight = weights[c, (first + r.y) * CHUNK + r.x, i, j, k]
        sums[c, t, i, j, k, g] += each[r.x, t, i, j, r.y, g] * weight
        sums.update(number).reorder(c, t, r.x, r.y).vectorize(c).unroll(t).unroll(r.x, 4)
        first += chunks
    return sums[c, t, i, j, k, g], [weights]


def multiply_rounded(factors: Factors, sums: hl.Func, out: hl.Func) -> tuple[hl.Expr, list[Any]]:
    """As `multiply`, in 16-bit integers, of which one instruction multiplies twice as many.

    Each product's factors are scaled to a length of ROUNDED_LENGTH, as its weights are. So no sum
    can overflow, nothing needs calibrating, and no block's result depends on another's.
    """
    weights, weight_steps, first = array(I16, 6, 2, CHUNK), array(F32, 4, CHUNK), 0
    squares, total, steps, lanes = hl.Func(), hl.Func(), hl.Func(), hl.RDom([(0, CHUNK)])
    squares[c, t, i, j, g], sums[c, t, i, j, k, g] = 0.0, 0
    for number, (each, chunks) in enumerate(factors):
        r = hl.RDom([(0, chunks)])
        squares[c, t, i, j, g] += each[c, t, i, j, r.x, g] * each[c, t, i, j, r.x, g]
        squares.update(number).reorder(c, t, r.x).vectorize(c).unroll(t)
    total[t, i, j, g] = hl.f32(1e-30)
    total[t, i, j, g] += squares[lanes.x, t, i, j, g]
    steps[t, i, j, g] = ROUNDED_LENGTH / hl.sqrt(total[t, i, j, g])
    for number, (each, chunks) in enumerate(factors):
        rounded, r = hl.Func(), hl.RDom([(0, 2), (0, CHUNK // 2), (0, chunks)])
        nearest = hl.i32(hl.round(each[c, t, i, j, k, g] * steps[t, i, j, g]))
        rounded[c, t, i, j, k, g] = hl.saturating_cast(I16, nearest)
        weight = weights[r.x, c, (first + r.z) * (CHUNK // 2) + r.y, i, j, k]
        sums[c, t, i, j, k, g] += hl.i32(rounded[2 * r.y + r.x, t, i, j, r.z, g]) * hl.i32(weight)
        stage = sums.update(number).reorder(r.x, c, t, r.y, r.z).atomic().vectorize(r.x)
        stage.vectorize(c).unroll(t).unroll(r.y, 2)
        for_each_group(rounded, out).vectorize(c)
        first += chunks

    for_each_group(steps, out).split(t, outer, inner, ROWS, hl.TailStrategy.RoundUp).unroll(inner)
    squares.compute_at(steps, outer).vectorize(c).unroll(t)
    total.compute_at(steps, inner).update().atomic().vectorize(lanes.x)
    scale = weight_steps[c, i, j, k] * (1 / steps[t, i, j, g])
    return hl.f32(sums[c, t, i, j, k, g]) * scale, [weights, weight_steps]


def winograd(vector: int, inputs: int, multiplied: Multiply) -> Kernel:
    """3 x 3 over the inputs' channels together, with a quarter of the multiplications."""
    at, out, sums, products, rows = Places(), hl.Func(), hl.Func(), hl.Func(), hl.Func()
    sources, ending = [Map(at) for _ in range(inputs)], Ending(at)
    factors = [(factors_of(source, at, out, vector), source.chunks) for source in sources]
    total, weights = multiplied(factors, sums, out)
    foresight = Foresight(at, sources, ending.skip)
    products[c, t, i, j, k, g] = foresight(total)
    rows[c, x, j, k, t, g] = hl.mux(x, collect([products[c, t, n, j, k, g] for n in range(6)]))
    ending(hl.mux(y, collect([rows[c, x, n, k, t, g] for n in range(6)])), out)

    group = out.output_buffer().dim(4)
    group.set_extent(hl.min(group.extent() // ROWS, MOST_GROUP // ROWS) * ROWS)
    out.split(c, outer, inner, vector).reorder(inner, y, x, outer, t, k, g)
    out.vectorize(inner).unroll(x).unroll(y)
    rows.compute_at(out, outer).vectorize(c).unroll(x).unroll(j)
    products.compute_at(out, k).store_in(hl.MemoryType.Stack).bound_storage(t, MOST_GROUP)
    products.reorder_storage(c, i, j, t).split(t, outer, inner, ROWS, hl.TailStrategy.RoundUp)
    products.reorder(c, inner, outer, i, j).vectorize(c).unroll(inner)
    sums.compute_at(products, outer).vectorize(c).unroll(t)
    foresight.schedule(products)
    maps = [a for source in sources for a in source.arguments]
    return out, [at.list, *maps, *weights, *ending.arguments, foresight.output]
