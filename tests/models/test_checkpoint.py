import argparse
import collections
import logging
import zipfile
from pathlib import Path

import numpy as np
import parity
import pytest
import torch
from safetensors.numpy import save_file

from shipdet_engine import ShipdetError
from shipdet_engine.models.checkpoint import (
    as_arrays,
    as_safetensors,
    load_checkpoint,
    load_network,
)
from shipdet_engine.models.network import TrainedFor

WEIGHTS = parity.weights(parity.SMALL)
TENSORS = {key: torch.from_numpy(array) for key, array in WEIGHTS.items()}


def as_the_authors_save(path):
    """From several GPUs and under NumPy 1, whose names only the pickle itself can be given."""
    original = parity.save_checkpoint(path.with_suffix(".tmp"), WEIGHTS, "module.")
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith("data.pkl"):
                content = content.replace(b"numpy._core.", b"numpy.core.")
                content = content.replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:0")
                assert b"numpy.core." in content and b"cuda:0" in content
            target.writestr(name, content)


def under(prefix, tensors=TENSORS):
    return {prefix + key: tensor for key, tensor in tensors.items()}


class Config(dict):
    pass


BESIDE = {
    "args": argparse.Namespace(rate=0.1, data=Path("ships"), activation=torch.nn.functional.relu),
    "config": Config(size=Config(tile=1024)),
    "curve": np.arange(5.0),
    "random": np.random.RandomState(0).get_state(),
    "losses": collections.defaultdict(list, train=[np.float32(1)]),
    "optimizer": {"state": {0: {"exp_avg": torch.zeros(3)}}},
    "best": torch.tensor(0.5),
}
COUNTED = {"total_ops": torch.zeros(1), "conv0_0.0.conv1.total_params": torch.zeros(1)}


def as_a_whole_module(path):
    torch.save(TENSORS, path)
    torch.save(torch.nn.DataParallel(load_network(path)), path)


@pytest.mark.parametrize(
    "save",
    [
        as_the_authors_save,
        lambda path: save_file(WEIGHTS, path),
        lambda path: torch.save(TENSORS, path),
        lambda path: save_file(under("_orig_mod.", WEIGHTS), path),
        lambda path: torch.save({"model_state_dict": TENSORS | COUNTED, **BESIDE}, path),
        lambda path: torch.save({"state_dict": under("model.") | {"loss.w": torch.ones(1)}}, path),
        lambda path: torch.save([{"run": {"model": under("module._orig_mod.net.")}}], path),
        lambda path: torch.save(
            {k.replace(".", "._orig_mod.", 1): t for k, t in TENSORS.items()}, path
        ),
        as_a_whole_module,
        lambda path: torch.save(
            {"state_dict": TENSORS, "mean_IOU": np.float32(0.5), **BESIDE},
            path,
            _use_new_zipfile_serialization=False,
        ),
    ],
)
def test_every_way_of_saving_loads(tmp_path, save):
    save(tmp_path / "model.pth.tar")
    loaded = as_arrays(load_network(tmp_path / "model.pth.tar"))
    assert len(loaded) > 200
    for key, array in loaded.items():
        np.testing.assert_array_equal(array, WEIGHTS[key])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"conv2_2.0.bn1.bias": None}, "conv2_2.0.bn1.bias is missing"),
        ({"conv3_0.0.conv1.weight": None}, "conv3_0.0.conv1.weight is missing"),
        ({"conv0_0.0.conv1.weight": np.zeros(3)}, r"conv0_0.0.conv1.weight has shape \(3,\)"),
        (
            {"vit3.embedding": np.zeros((257, 16))},
            r"vit3.embedding has shape \(257, 16\), not \(4097, 16\)",
        ),
        ({"conv0_0.0.ca.weight": np.zeros(1)}, "conv0_0.0.ca.weight is not one of its keys"),
        ({"final.bias": np.array([np.nan])}, "final.bias holds NaN"),
    ],
)
def test_the_first_wrong_key_is_named(tmp_path, change, message):
    weights = {key: array for key, array in (WEIGHTS | change).items() if array is not None}
    with pytest.raises(ShipdetError, match=f"bad.tar: not an MTU-Net checkpoint: {message}"):
        load_network(parity.save_checkpoint(tmp_path / "bad.tar", weights))


@pytest.mark.parametrize("kept", [0, 0.0001, 0.5, 0.999])
@pytest.mark.parametrize("save", [torch.save, lambda _, path: save_file(WEIGHTS, path)])
def test_a_truncated_file_is_one_line(tmp_path, save, kept):
    path = tmp_path / "cut"
    save(TENSORS, path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ShipdetError, match=r"^\S+cut: [^\n]+$"):
        load_network(path)


def test_an_unknown_network_is_told_what_was_looked_for(tmp_path):
    torch.save({"encoder.weight": torch.zeros(3)}, tmp_path / "unet.pt")
    with pytest.raises(ShipdetError, match=r"unet\.pt: .*MTU-Net's conv0_0.*MPANet's layer1"):
        load_network(tmp_path / "unet.pt")


def test_loading_runs_none_of_the_files_code(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"state_dict": TENSORS, "extra": MakesAFile()}, tmp_path / "model.tar")
    with pytest.raises(ShipdetError, match="could run code"):
        load_network(tmp_path / "model.tar")
    assert not (tmp_path / "ran").exists()


def test_what_else_a_file_names_is_never_called(tmp_path):
    class MakesALog:
        def __reduce__(self):
            return logging.FileHandler, (str(tmp_path / "ran.log"),)

    class SavesAnArray:
        def __reduce__(self):
            return np.save, (str(tmp_path / "ran.npy"), [1])

    torch.save({"model": TENSORS, "extra": [MakesALog(), SavesAnArray()]}, tmp_path / "a.pt")
    assert load_network(tmp_path / "a.pt").architecture == "mtunet"
    assert [path.name for path in tmp_path.iterdir()] == ["a.pt"]


AVERAGE = TENSORS | {"final.bias": TENSORS["final.bias"] + 1}


@pytest.mark.parametrize(
    ("content", "plain", "average"),
    [
        ({"ema": under("module.", AVERAGE), "model": TENSORS}, "model", "ema"),
        (under("model_ema.", AVERAGE) | under("model."), "model", "model_ema"),
        (TENSORS | under("ema.", AVERAGE), "top", "ema"),
    ],
)
def test_of_two_sets_the_plain_one_is_taken_and_the_other_named(tmp_path, content, plain, average):
    torch.save(content, tmp_path / "a.pt")
    first = load_checkpoint(tmp_path / "a.pt")
    assert first.remark == f"took the weights named {plain}; for the others, give a.pt#{average}"
    assert first.network.head.bias.item() == TENSORS["final.bias"].item()
    assert (
        load_network(tmp_path / f"a.pt#{average}").head.bias.item() == AVERAGE["final.bias"].item()
    )
    with pytest.raises(ShipdetError, match="holds no weights named best; it holds "):
        load_network(tmp_path / "a.pt#best")


def test_our_own_checkpoints_remember_what_they_were_trained_for(tmp_path):
    save_file(WEIGHTS, path := tmp_path / "a.safetensors")
    network = load_network(path)
    assert network.trained_for == TrainedFor()
    network.trained_for = TrainedFor(True, 8.5, (5, 15))
    path.write_bytes(as_safetensors(network))
    assert load_network(path).trained_for == network.trained_for
