"""Convolution, pooling and doubling over lists of 4 x 4 blocks, in Halide. The build runs this:

python block_kernels.py FOLDER
"""

import sys
from collections.abc import Callable
from functools import partial, reduce
from itertools import product
from pathlib import Path

import halide as hl
from block_maps import (
    CHUNK,
    F32,
    I32,
    Ending,
    Kernel,
    Map,
    Places,
    array,
    blocks_of,
    c,
    g,
    inner,
    inside,
    k,
    outer,
    t,
    x,
    y,
)
from block_winograd import multiply, multiply_rounded, winograd, winograd_weights

# Each set's features and vector width, oldest first, as blocks.cpp counts them.
INSTRUCTION_SETS = (
    ("sse41", 4),
    ("sse41-avx-f16c-fma-avx2", 8),
    ("sse41-avx-f16c-fma-avx2-avx512-avx512_skylake", 16),
)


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
