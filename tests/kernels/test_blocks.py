"""Each block kernel against PyTorch, in every instruction set that this processor has."""

import numpy as np
import pytest

blocks = pytest.importorskip("shipdet_engine.kernels.blocks", exc_type=ImportError)
torch = pytest.importorskip("torch")
functional = torch.nn.functional
SHARES = {"empty": 0, "sparse": 0.3, "full": 1}
TILES = 2


@pytest.fixture(autouse=True, params=range(3), ids=["baseline", "AVX2", "AVX-512"])
def instruction_set(request):
    if request.param > blocks._blocks.NEWEST_SET:
        pytest.skip("this processor lacks it")
    blocks._blocks.use_set(request.param)
    yield
    blocks._blocks.use_set(blocks._blocks.NEWEST_SET)


@pytest.fixture(params=SHARES)
def maps(request):
    return Maps(SHARES[request.param])


class Maps:
    """Makes maps over random lists, in memory that is full of NaN."""

    def __init__(self, share):
        self.share, self.rng = share, np.random.default_rng(0)

    def output(self, channels, side, fill=None):
        needed = self.rng.random((TILES, side // 4, side // 4)) < self.share
        at = blocks.BlockList(needed)
        memory = np.full(at.floats(channels), np.nan, np.float32)
        return blocks.BlockMap(at, channels, memory, fill), needed.repeat(4, 1).repeat(4, 2)[
            :, None
        ]

    def input(self, channels, side):
        """The map, and what it stands for as a tensor."""
        values, fill = self.normal(TILES, channels, side, side), self.normal(channels)
        made, needed = self.output(channels, side, blocks.in_chunks(fill))
        made.take(values)
        return made, torch.from_numpy(np.where(needed, values, fill[:, None, None]))

    def normal(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def check(self, compute, expected):
        out, needed = self.output(*expected.shape[1:3])
        compute(out)
        found = np.full(expected.shape, np.nan, np.float32)
        out.put(found)
        np.testing.assert_allclose(found, np.where(needed, expected, np.nan), atol=1e-4)


def convolution(maps, widths, outputs, side, slope, **geometry):
    inputs = sum(widths or [1])
    kernel, bias = (
        maps.normal(outputs, inputs, side, side) / side / inputs**0.5,
        maps.normal(outputs),
    )
    packed = blocks.packed_taps(kernel, widths), blocks.in_chunks(bias).reshape(-1, 16)
    ours = blocks.Convolution(*packed, slope, **geometry)

    def theirs(x, skip=0):
        weights = torch.from_numpy(kernel).float(), torch.from_numpy(bias)
        x = functional.conv2d(x, *weights, ours.stride, ours.pad, ours.dilation)
        return functional.leaky_relu(x + skip, slope)

    return ours, theirs


@pytest.mark.parametrize(("widths", "outputs"), [([16], 16), ([3], 1), ([5, 35], 21), ([48], 70)])
@pytest.mark.parametrize(
    ("side", "geometry"),
    [
        (3, {"pad": 1}),
        (1, {}),
        (3, {"pad": 1, "stride": 2}),
        (5, {"pad": 4, "dilation": 2}),
        (2, {"dilation": 12}),
    ],
)
def test_convolutions(maps, widths, outputs, side, geometry):
    ours, theirs = convolution(maps, widths, outputs, side, 0.01, **geometry)
    assert ours.is_winograd == (geometry == {"pad": 1})
    sources, tensors = zip(*(maps.input(width, 24) for width in widths), strict=True)
    x = torch.cat(tensors, dim=1)
    maps.check(lambda out: ours(out, list(sources)), theirs(x))
    skip, added = maps.input(*theirs(x).shape[1:3])
    maps.check(lambda out: ours(out, list(sources), skip), theirs(x, added))


@pytest.mark.parametrize("widths", [[64], [5, 130]])
@pytest.mark.parametrize("size", [1e-6, 1, 1e6])
def test_rounded_convolutions_are_near_at_any_size_of_input(maps, widths, size):
    ours, theirs = convolution(maps, widths, 70, 3, 1.0, pad=1)
    ours.bias[:] = 0
    sources, tensors = zip(*(maps.input(width, 24) for width in widths), strict=True)
    x = torch.cat(tensors, dim=1)
    for source in sources:
        source.blocks *= size
    expected, (out, needed) = (theirs(x) - theirs(0 * x)).numpy(), maps.output(70, 24)
    ours(out, list(sources), rounded=True)
    found = np.zeros_like(expected)
    out.put(found)
    errors = np.abs(found / size - expected * needed)
    assert errors.max() < 0.05 and errors.mean() < 0.002
    assert errors.max() > 1e-4 or not needed.any(), "it did round"


def test_rounded_sums_do_not_overflow_where_inputs_and_weights_agree():
    at, kernel = blocks.BlockList(np.ones((1, 3, 3), bool)), np.ones((64, 256, 3, 3))
    source, out = (blocks.BlockMap(at, n, blocks.aligned(at.floats(n))) for n in (256, 64))
    source.computed[:] = 1
    packed = blocks.packed_taps(kernel, [256]), np.zeros((4, 16), np.float32)
    blocks.Convolution(*packed, pad=1)(out, [source], rounded=True)
    np.testing.assert_allclose(out.array()[..., 1:-1, 1:-1], 9 * 256, rtol=0.01)


@pytest.mark.parametrize(("side", "stride", "pad"), [(3, 1, 1), (1, 1, 0), (4, 2, 1), (6, 4, 1)])
def test_a_convolution_of_the_tiles(maps, side, stride, pad):
    ours, theirs = convolution(maps, None, 19, side, 0.0, stride=stride, pad=pad)
    tiles = maps.normal(TILES, 48, 48)
    maps.check(lambda out: ours(out, tiles), theirs(torch.from_numpy(tiles)[:, None]))


@pytest.mark.parametrize(("side", "stride", "pad"), [(3, 1, 1), (4, 2, 1)])
def test_a_pooled_convolution_of_the_tiles(maps, side, stride, pad):
    ours, theirs = convolution(maps, None, 19, side, 0.1, stride=stride, pad=pad, pooled=True)
    tiles = maps.normal(TILES, 48, 48)
    expected = functional.max_pool2d(theirs(torch.from_numpy(tiles)[:, None]), 2)
    maps.check(lambda out: ours(out, tiles), expected)


def test_pooling(maps):
    source, x = maps.input(19, 40)
    maps.check(lambda out: out.run("pool", source), functional.max_pool2d(x, 2))


@pytest.mark.parametrize("mode", ["nearest", "half_pixel", "align_corners"])
@pytest.mark.parametrize("side", [4, 28])
def test_doubling(maps, mode, side):
    source, x = maps.input(19, side)
    how = () if mode == "nearest" else ("bilinear", mode == "align_corners")
    expected = functional.interpolate(x, None, 2, *how)
    maps.check(lambda out: out.run("double", source, *blocks.doubling(2 * side, mode)), expected)


def test_interleaving(maps):
    source, x = maps.input(4 * 32, 12)
    expected = functional.pixel_shuffle(x.unflatten(1, (4, 32)).transpose(1, 2).flatten(1, 2), 2)
    maps.check(lambda out: out.run("interleave", source), expected)


def test_threads_do_not_change_a_bit():
    results = []
    for threads in (1, 5):
        blocks.use_threads(threads)
        maps = Maps(0.7)
        ours, _ = convolution(maps, [20], 20, 3, 1.0, pad=1)
        (source, _), (out, _) = maps.input(20, 96), maps.output(20, 96)
        ours(out, [source])
        results.append(out.computed)
    np.testing.assert_array_equal(*results)


def test_arrays_of_the_wrong_kind_are_refused():
    maps = Maps(1)
    (source, _), (out, _) = maps.input(16, 8), maps.output(16, 4)
    with pytest.raises(TypeError, match="own type"):
        out.run("pool", source.blocks.astype(float), source.at.slots)
    with pytest.raises(ValueError, match="beyond the max"):
        out.run("pool", source.blocks[..., :8].copy(), source.at.slots)


def test_skipped_blocks_near_the_list_read_as_their_nearest_neighbour():
    needed = np.zeros((2, 6, 7), bool)
    needed[0, 0, 1] = needed[0, 5, 6] = True
    expected = np.full(needed.shape, blocks.SKIPPED)
    expected[0, :3, :4], expected[0, 3:, 4:] = blocks.FIRST, blocks.FIRST + 1
    padded = np.pad(expected, [(0, 0), (1, 1), (1, 1)], constant_values=blocks.PADDING)
    np.testing.assert_array_equal(blocks.BlockList(needed).extended(2).slots, padded)
