"""Networks of other designs, exported by PyTorch as their users would, against PyTorch."""

import numpy as np
import onnx
import pytest
import torch
import toy
from torch import nn
from torch.nn import functional

from shipdet_engine import Detector, ShipdetError, build
from shipdet_engine.cli.main import main
from shipdet_engine.format.known_answer import relative_error
from shipdet_engine.metrics.agreement import Agreement

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)
SIDE = 64
UNIT = {"mean": 0, "deviation": 255}


class Pyramid(nn.Module):
    """Strides, depthwise and transposed convolutions, and channel attention."""

    def __init__(self, inputs=1, outputs=1, finish=lambda x: x, start=lambda x: x):
        super().__init__()
        torch.manual_seed(0)
        self.start, self.finish = start, finish
        self.stem = nn.Sequential(nn.Conv2d(inputs, 8, 3, padding=1), nn.BatchNorm2d(8), nn.SiLU())
        self.down = nn.Sequential(
            nn.Conv2d(8, 8, 3, 2, 1, groups=8), nn.ReLU6(), nn.Conv2d(8, 8, 1)
        )
        self.gate, self.up = nn.Conv2d(8, 8, 1), nn.ConvTranspose2d(8, 4, 2, 2)
        self.head = nn.Conv2d(16, outputs, 1)
        self.stem[1].running_mean.fill_(0.1)
        self.eval()

    def forward(self, image):
        skip = self.stem(self.start(image))
        low = self.down(skip)
        low = low * self.gate(functional.adaptive_avg_pool2d(low, 1)).sigmoid()
        wide = functional.interpolate(low.chunk(2, 1)[1], size=skip.shape[2:], mode="bilinear")
        return self.finish(self.head(torch.cat([skip, self.up(low), wide], 1)))


def export(folder, network, shape=(1, 1, SIDE, SIDE), free=False, opset=17):
    axes = {"image": {0: "n", 2: "h", 3: "w"}} if free else None
    path = folder / "model.onnx"
    torch.onnx.export(
        network,
        torch.zeros(shape),
        path,
        input_names=["image"],
        dynamic_axes=axes,
        opset_version=opset,
        dynamo=False,
    )
    return path


@torch.no_grad()
def assert_gives(engine, expected_of, side=SIDE, backend="openvino", batch=None):
    grey = toy.scene(side, side)
    expected = expected_of(torch.from_numpy(grey).float()[None, None]).squeeze().numpy()
    found = Detector(engine, backend, "fp32", batch).detect(grey, logits=True)
    assert relative_error(found.logits, expected) < 1e-4
    return found.record


@pytest.mark.parametrize(
    ("free", "side", "opset"), [(False, SIDE, 11), (True, 90, 17), (True, 48, 20)]
)
def test_a_fixed_and_a_dynamic_size_on_each_backend(tmp_path, free, side, opset):
    network = Pyramid()
    model = export(tmp_path, network, free=free, opset=opset)
    options = ["--mean", "0", "--deviation", "255", *["--tile", str(side)] * free]
    assert main(["build", str(model), "-o", str(tmp_path / "engine"), *options]) == 0
    for graph in (tmp_path / "engine").glob("*.onnx"):
        onnx.checker.check_model(graph, full_check=True)
    for backend in ("openvino", "torch"):
        record = assert_gives(
            tmp_path / "engine", lambda grey: network(grey / 255), side, backend, 3
        )
        assert record["batch"] == 3


def test_the_current_exporter_with_its_weights_in_a_second_file(tmp_path):
    network = Pyramid()
    network.head = nn.Sequential(
        nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 1, 1)
    ).eval()
    torch.onnx.export(
        network, (torch.zeros(1, 1, SIDE, SIDE),), tmp_path / "model.onnx", verbose=False
    )
    engine = build(tmp_path / "model.onnx", tmp_path / "engine", **UNIT)
    (tmp_path / "model.onnx.data").unlink()
    assert_gives(engine.folder, lambda grey: network(grey / 255), backend="torch", batch=2)


@pytest.mark.parametrize(
    ("outputs", "finish", "options", "logit_of"),
    [
        (1, lambda x: x.sigmoid()[:, 0], {"ends_in": "probabilities"}, lambda x: x),
        (1, torch.sigmoid, {}, lambda x: x),
        (2, lambda x: x.softmax(1), {"channel": 1}, lambda x: x[:, 1] - x[:, 0]),
        (3, lambda x: x, {"channel": 1, "ends_in": "logits"}, lambda x: x[:, 1]),
        (
            3,
            lambda x: x,
            {"channel": 2, "ends_in": "class-scores"},
            lambda x: x.softmax(1)[:, 2].logit(),
        ),
    ],
)
def test_each_ending_gives_the_ships_logit(tmp_path, outputs, finish, options, logit_of):
    model, bare = export(tmp_path, Pyramid(1, outputs, finish)), Pyramid(1, outputs)
    engine = build(model, tmp_path / "engine", mean=40, deviation=20, **options)
    assert_gives(engine.folder, lambda grey: logit_of(bare((grey - 40) / 20)))


@pytest.mark.parametrize(
    ("level", "gain", "finish"),
    [
        (8, 8, torch.sigmoid),
        (-8, 8, torch.sigmoid),
        (7, 30, lambda x: torch.cat([x, 0 * x], 1).softmax(1)[:, :1]),
        (
            7,
            30,
            lambda x: functional.interpolate(x[..., ::2, ::2].sigmoid(), SIDE, mode="bilinear"),
        ),
    ],
)
def test_probabilities_near_their_ends_keep_their_logits_in_fp16(tmp_path, level, gain, finish):
    network = Pyramid(finish=finish)
    with torch.no_grad():
        network.head.weight *= gain
        network.head.bias += (
            level - network(torch.full((1, 1, SIDE, SIDE), -1 / 3)).logit().median()
        )
    options = {"mean": 40, "deviation": 60, "ends_in": "probabilities"}
    engine = build(export(tmp_path, network), tmp_path / "engine", **options)
    half, full = (
        Detector(engine.folder, "torch", precision).detect(toy.scene(), logits=True).logits
        for precision in ("fp16", "fp32")
    )
    assert abs(np.median(full) - level) < 1.5 and 0 < relative_error(half, full) < 0.02


def test_too_new_an_opset_is_one_line(tmp_path):
    model = onnx.load(path := export(tmp_path, Pyramid()))
    model.opset_import[0].version = 99
    onnx.save(model, path)
    with pytest.raises(ShipdetError, match=r"model\.onnx: .*opset 99"):
        build(path, tmp_path / "engine", **UNIT)


def test_three_channels_last_each_with_its_own_normalisation(tmp_path):
    mean, deviation = [124.0, 116, 104], [58.0, 57, 30]
    network = Pyramid(3, 1, lambda x: x.permute(0, 2, 3, 1), lambda x: x.permute(0, 3, 1, 2))
    model = export(tmp_path, network, (1, SIDE, SIDE, 3))
    engine = build(model, tmp_path / "engine", mean=mean, deviation=deviation)
    assert_gives(
        engine.folder,
        lambda grey: network((grey[0, ..., None] - torch.tensor(mean)) / torch.tensor(deviation)),
    )


def test_an_unusual_operator_and_a_built_in_batch_still_build(tmp_path):
    network = Pyramid(
        finish=lambda x: x.flatten().cumsum(0).sin().reshape(1, 1, SIDE, SIDE) * 1e-3 + x
    )
    engine = build(
        export(tmp_path, network), tmp_path / "engine", precision="fp32", ends_in="logits", **UNIT
    )
    assert {*engine.manifest.graphs[0].backends} == {"tensorrt", "openvino"}
    assert assert_gives(engine.folder, lambda grey: network(grey / 255), batch=4)["batch"] == 1


class Attention(nn.Module):
    def forward(self, x):
        tokens = functional.avg_pool2d(x, 8).flatten(2).transpose(1, 2)
        mixed = (tokens / 3 @ tokens.transpose(1, 2)).softmax(-1) @ tokens
        return x + functional.interpolate(
            mixed.transpose(1, 2).unflatten(2, (8, 8)), scale_factor=8.0
        )


def test_everyday_layers_run_on_the_torch_backend_in_both_precisions(tmp_path):
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(1, 8, 3, padding="same", dilation=2),
        nn.GroupNorm(2, 8),
        nn.GELU(),
        nn.Conv2d(8, 32, 3, 2, 1, padding_mode="reflect"),
        nn.PixelShuffle(2),
        Attention(),
        nn.MaxPool2d(2),
        nn.Upsample(scale_factor=2, mode="bicubic"),
        nn.Conv2d(8, 1, 1),
    )
    engine = build(export(tmp_path, network), tmp_path / "engine", **UNIT)
    assert_gives(engine.folder, lambda grey: network(grey / 255), backend="torch")
    half, full = (
        Detector(engine.folder, "torch", precision).detect(toy.scene(), logits=True).logits
        for precision in ("fp16", "fp32")
    )
    assert 0 < relative_error(half, full) < 0.02


def test_int8_and_a_screen_that_skips_tiles(tmp_path, monkeypatch):
    monkeypatch.setattr("shipdet_engine.calib.calibration.SCOUT_STEPS", 400)
    network = nn.Sequential(
        nn.Conv2d(1, 8, 1), nn.ReLU(), nn.Conv2d(8, 8, 1), nn.ReLU(), nn.Conv2d(8, 1, 1)
    )
    for layer, gain, bias in zip(
        network[::2], (1, 1 / 8, 255 / 16 / 8), (0, 0, -128.5 / 16), strict=True
    ):
        nn.init.constant_(layer.weight, gain), nn.init.constant_(layer.bias, bias)
    scenes = [tmp_path / f"{seed}.npy" for seed in range(4)]
    for seed, path in enumerate(scenes):
        np.save(path, toy.scene(400, 400, 45, seed))
    options = {"precision": "int8", "screen": True, "calib": scenes[:2], "validate": scenes[2:]}
    engine = build(export(tmp_path, network), tmp_path / "engine", **options, **UNIT)

    pixels = toy.scene(1400, 1400, 70, seed=9)
    found = Detector(engine.folder, "openvino").detect(pixels, mask=True)
    logits = np.where(found.mask, toy.logits_of(pixels), -9)
    assert Agreement.between(logits, toy.logits_of(pixels), 0).verdict == "passed"
    assert found.record["precision"] == "int8"
    assert found.record["screen"]["tiles_skipped"] > found.record["counts"]["tiles"] / 2


@pytest.mark.parametrize(
    ("network", "options", "message"),
    [
        (Pyramid(), {}, "give --mean and --deviation"),
        (Pyramid(), {"mean": 0.485, "deviation": 0.229}, "multiply by 255"),
        (Pyramid(), {"mean": [1, 2], "deviation": 9}, "take one number"),
        (Pyramid(), UNIT | {"tile": 128}, "64 x 64, not --tile 128"),
        (Pyramid(1, 2), UNIT, "0 to 1, as --channel"),
        (
            Pyramid(1, 2),
            UNIT | {"channel": 1},
            "give --ends-in logits or probabilities, or class-scores",
        ),
        (Pyramid(finish=torch.tanh), UNIT, "last operator is Tanh; give --ends-in"),
        (Pyramid(finish=lambda x: x - 5), UNIT | {"ends_in": "probabilities"}, "not probabilities"),
        (Pyramid(finish=lambda x: (x, -x)), UNIT, "give one as --output-name"),
        (Pyramid(finish=lambda x: x[..., ::2, ::2]), UNIT, r"\[1, 1, 32, 32\] is not a mask"),
        (Pyramid(finish=lambda x: x.argmax(1)), UNIT, "not float32"),
    ],
)
def test_what_is_ambiguous_or_unfit_is_named(tmp_path, network, options, message):
    with pytest.raises(ShipdetError, match=rf"model\.onnx: .*{message}"):
        build(export(tmp_path, network), tmp_path / "engine", **options)
    assert not (tmp_path / "engine").exists()


@pytest.mark.parametrize("content", [b"", b"not a graph at all"])
def test_a_file_that_is_not_onnx(tmp_path, content):
    (tmp_path / "a.onnx").write_bytes(content)
    with pytest.raises(ShipdetError, match=r"a\.onnx: not an ONNX file"):
        build(tmp_path / "a.onnx", tmp_path / "engine", **UNIT)


def test_its_options_are_refused_for_a_checkpoint(tmp_path):
    with pytest.raises(ShipdetError, match=r"--ends-in is only for \.onnx files"):
        build(None, tmp_path / "engine", ends_in="logits")
