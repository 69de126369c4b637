"""Convolution, pooling and doubling over lists of 4 x 4 blocks, in Halide. The build runs this:

    python block_kernels.py FOLDER

A feature map is a stack of blocks, and a table from each place in each tile to its slot in that
stack. The table has a border of one block, whose slot holds the zeros that pad a convolution.
Channels lie in chunks of 16. Halide lists axes innermost first, the reverse of NumPy's order.
"""

import sys
from collections.abc import Callable
from functools import partial, reduce
from itertools import product
from pathlib import Path
from typing import Any

import halide as hl

CHUNK = 16
ROWS = 6  # blocks in a register tile: with two vectors each, they fill AVX2's registers
MOST_GROUP = 24  # blocks that share one pass over the weights
# Each set's features and vector width, oldest first, as blocks.cpp counts them.
INSTRUCTION_SETS = (
    ("sse41", 4),
    ("sse41-avx-f16c-fma-avx2", 8),
    ("sse41-avx-f16c-fma-avx2-avx512-avx512_skylake", 16),
)
ROUNDED_LENGTH = 32_000
F32, I32, I16 = hl.Float(32), hl.Int(32), hl.Int(16)
# Channel in its chunk, column and row in the block, chunk, block in its group, and group.
c, x, y, k, t, g = (hl.Var(name) for name in "cxyktg")
i, j, outer, inner = (hl.Var(name) for name in ("i", "j", "outer", "inner"))
Kernel = tuple[hl.Func, list[Any]]  # the output, and the arguments that come before it
Factors = list[tuple[hl.Func, hl.Expr]]  # of each source, with its number of chunks
Multiply = Callable[[Factors, hl.Func, hl.Func], tuple[hl.Expr, list[Any]]]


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


def direct(vector: int, inputs: int, pointwise: bool) -> Kernel:
    """Any other square convolution, tap by tap. A `pointwise` one has one tap and no geometry."""
    at = Places()
    sources, weights, ending = [Map(at) for _ in range(inputs)], array(F32, 5, CHUNK), Ending(at)
    geometry = [] if pointwise else [hl.Param(I32) for _ in range(3)]
    stride, dilation, pad = geometry or (1, 0, 0)
    sums, first, side = hl.Func(), 0, 1 if pointwise else weights.dim(2).extent()
    sums[c, x, y, k, t, g] = 0.0
    for number, source in enumerate(sources):
        r = hl.RDom([(0, CHUNK), (0, source.chunks), (0, side), (0, side)])
        col, row = (n * stride - pad for n in (at.left + x, at.top + y))
        pixel = source(r.x, col + r.z * dilation, row + r.w * dilation, r.y)
        sums[c, x, y, k, t, g] += pixel * weights[c, (first + r.y) * CHUNK + r.x, r.z, r.w, k]
        first += source.chunks
        stage = sums.update(number).reorder(c, x, r.x, r.y, y, t, k, r.z, r.w)
        stage.vectorize(c).unroll(x).unroll(r.x)
    out = ending(sums[c, x, y, k, t, g])

    # Taps can lie far apart in memory, so the whole group takes each in turn.
    out.reorder(c, x, y, t, k, g).vectorize(c).unroll(x)
    sums.compute_at(out, y if pointwise else g).vectorize(c).unroll(x)
    maps = [a for source in sources for a in source.arguments]
    return out, [at.list, *maps, weights, *ending.arguments, *geometry]


def stem(vector: int, pool: int = 1) -> Kernel:
    """A convolution of the tiles themselves, which are plain arrays of one channel.

    Each output is the largest of `pool` x `pool` of its sums.
    """
    at, tiles, weights = Places(), array(F32, 3), array(F32, 5, CHUNK, 1)
    ending, stride, pad = Ending(at), hl.Param(I32), hl.Param(I32)
    patch, sums, side = hl.Func(), hl.Func(), weights.dim(2).extent()
    padded, r = hl.BoundaryConditions.constant_exterior(tiles, 0.0), hl.RDom([(0, side), (0, side)])
    left, top = (each * pool * stride - pad for each in (at.left, at.top))
    patch[x, y, t, g] = padded[left + x, top + y, at.tile]
    step = hl.unsafe_promise_clamped(stride, 1, stride)
    sums[c, x, y, k, t, g] = 0.0
    sums[c, x, y, k, t, g] += (
        patch[x * step + r.x, y * step + r.y, t, g] * weights[c, 0, r.x, r.y, k]
    )
    square = [sums[c, pool * x + a, pool * y + b, k, t, g] for a, b in product(*[range(pool)] * 2)]
    out = ending(reduce(hl.max, square))

    out.split(x, outer, inner, 4 // pool**2).vectorize(c).unroll(inner)
    patch.compute_at(out, t).store_in(hl.MemoryType.Stack)
    sums.compute_at(out, outer).vectorize(c).unroll(x).unroll(y)
    sums.update().reorder(c, x, y, r.x, r.y).vectorize(c).unroll(x).unroll(y)
    return out, [at.list, tiles, weights, *ending.arguments, stride, pad]


def pool(vector: int) -> Kernel:
    at = Places()
    source, col, row = Map(at), 2 * (at.left + x), 2 * (at.top + y)
    out = blocks_of(hl.max(*(source(c, col + a, row + b, k) for a in (0, 1) for b in (0, 1))))
    return out.vectorize(c).unroll(x).unroll(y), [at.list, *source.arguments]


def double(vector: int) -> Kernel:
    """Output `n` mixes input `firsts[n]` with that share of the next, along either axis."""
    at, firsts, shares, down = Places(), array(I32, 1), array(F32, 1), hl.Func()
    source, col, row = Map(at), inside(at.left + x, firsts, 0), inside(at.top + y, firsts, 0)
    # The four columns of a block draw on at most four of the input's.
    start = firsts[inside(at.left, firsts, 0)]
    above, below = (source(c, start + x, firsts[row] + n, k) for n in (0, 1))
    down[c, x, y, k, t, g] = above + (below - above) * shares[row]
    near = hl.unsafe_promise_clamped(firsts[col] - start, 0, 2)
    before, after = (down[c, near + n, y, k, t, g] for n in (0, 1))
    out = blocks_of(before + (after - before) * shares[col])

    out.reorder(c, x, k, y, t, g).vectorize(c).unroll(x)
    down.compute_at(out, k).store_in(hl.MemoryType.Stack).vectorize(c).unroll(x)
    return out, [at.list, *source.arguments, firsts, shares]


def interleave(vector: int) -> Kernel:
    """Ends a transposed convolution: each quarter of the channels fills one pixel of a 2 x 2."""
    at = Places()
    source, quarter = Map(at), y % 2 * 2 + x % 2
    col, row = (at.left + x) // 2, (at.top + y) // 2
    out = blocks_of(source(c, col, row, quarter * (source.chunks // 4) + k))
    return out.vectorize(c).unroll(x).unroll(y), [at.list, *source.arguments]


KERNELS: dict[str, Callable[[int], Kernel]] = {
    **{each.__name__: each for each in (winograd_weights, stem, pool, double, interleave)},
    "pooled_stem": partial(stem, pool=2),
    **{
        f"{name}_{inputs}": partial(define, inputs=inputs)
        for inputs in (1, 2)
        for name, define in (
            ("winograd", partial(winograd, multiplied=multiply)),
            ("rounded", partial(winograd, multiplied=multiply_rounded)),
            ("direct", partial(direct, pointwise=False)),
            ("pointwise", partial(direct, pointwise=True)),
        )
    },
}


def compile_all(folder: Path) -> None:
    """One object for each instruction set, Halide's runtime, and the list that blocks.cpp reads."""
    platform = "x86-64-linux"
    for level, (features, vector) in enumerate(INSTRUCTION_SETS):
        target = hl.Target(f"{platform}-{features}-no_runtime-no_bounds_query")
        for name, define in KERNELS.items():
            out, arguments = define(vector)
            symbol = f"{name}_{level}"
            out.compile_to_object(str(folder / f"{symbol}.o"), arguments, symbol, target)
    hl.compile_standalone_runtime(str(folder / "runtime.o"), hl.Target(platform))
    (folder / "kernels.inc").write_text("".join(f"KERNEL({name})\n" for name in KERNELS))


if __name__ == "__main__":
    compile_all(Path(sys.argv[1]))
