"""`train`, from its data to an engine."""

import itertools
import json

import pytest
import torch
from safetensors.torch import load_file

from shipdet_engine import build
from shipdet_engine.cli.main import main
from shipdet_engine.models.checkpoint import load_network
from shipdet_engine.models.mtunet import Attention, Layout, MTUNet
from shipdet_engine.train import training
from shipdet_engine.train.options import TrainOptions

TINY_MPANET = "--architecture", "mpanet", "--layout", "tile=32", "branches=1", "--batch", 8


def train(data, output, *options):
    return main(["train", str(data), "-o", str(output), *map(str, options)])


def history(folder):
    return json.loads((folder / "history.json").read_text())["history"]


def test_it_learns_keeps_its_best_and_builds_into_an_engine_that_scores_the_same(
    make_set, tmp_path
):
    data, run = make_set(), tmp_path / "run"
    assert train(data, run, *TINY_MPANET, "--steps", 90, "--checks", 3, "--rate", 0.01) == 0
    best = max(history(run), key=lambda scores: scores["iou"])
    assert [each["step"] for each in history(run)] == [30, 60, 90] and best["iou"] > 0.6

    build(run / "best.safetensors", tmp_path / "engine")
    (data / "idx_1+1/held.txt").write_text("1-00-00\n1-00-01")
    options = "--split", "held", "--engine", tmp_path / "engine", "--json", tmp_path / "e.json"
    assert main(["eval", str(data), *map(str, options)]) == 0
    scores = next(iter(json.loads((tmp_path / "e.json").read_text())["scores"].values()))
    assert scores["iou"] == pytest.approx(best["iou"], abs=0.01)


def test_a_killed_run_resumes_to_the_very_same_weights(make_set, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "SAVE_EVERY_SECONDS", 0)
    layout = ["widths=4,4,4,4,4", "depths=1,1,1,1"]
    options = TrainOptions([make_set()], layout=layout, crop=32, batch=4, steps=8, checks=1, seed=3)
    monkeypatch.setattr(
        "shipdet_engine.train.recipes.RARE", 2
    )  # so that it has false alarms to mine
    list(training.Training(options, tmp_path / "whole", print))
    list(itertools.islice(training.Training(options, tmp_path / "killed", print), 5))
    resumed = training.Training(options, tmp_path / "killed", print)
    assert resumed.trainer.state()["mistakes"]
    assert [step.number for step in resumed] == [6, 7, 8]
    whole, killed = ((tmp_path / n / "best.safetensors").read_bytes() for n in ("whole", "killed"))
    assert whole == killed


@pytest.mark.parametrize("loss", ["focal-iou", "focal"])
def test_the_papers_recipe_lowers_its_loss(make_set, tmp_path, loss):
    options = TrainOptions(
        [make_set()],
        architecture="mpanet",
        layout=["tile=32", "branches=1"],
        recipe="paper",
        loss=loss,
        steps=30,
        checks=1,
        rate=0.01,
    )
    run = training.Training(options, tmp_path / "run", print)
    losses = [step.loss for step in run]
    assert sum(losses[-8:]) < 0.8 * sum(losses[:8])
    assert run.best["shift"] == 0


def test_fine_tuning_starts_from_the_checkpoint(make_set, tmp_path):
    data, first = make_set(), tmp_path / "first/best.safetensors"
    assert train(data, first.parent, *TINY_MPANET, "--steps", 1) == 0
    assert (
        train(data, tmp_path / "b", "--start", first, "--steps", 1, "--batch", 2, "--seed", 5) == 0
    )
    trained = torch.load(tmp_path / "b/resume.pt")["trainer"]["network"]
    assert 0 < (trained["conv2.weight"] - load_file(first)["conv2.weight"]).abs().max() < 7e-3
    start, _ = history(tmp_path / "b")
    assert (start["step"], start["iou"]) == (0, history(first.parent)[0]["iou"])
    assert load_network(tmp_path / "b/best.safetensors").tile == 32


def test_attention_scores_are_capped():
    torch.manual_seed(0)
    network = MTUNet(Layout((4,) * 5, (1,) * 4))
    weight = next(
        each for each in network.modules() if isinstance(each, Attention)
    ).qkv_layer.weight
    weight.data *= 1000
    with network.constrained():
        network.crop_logits(255 * torch.rand(2, 1, 32, 32))
    assert weight[0::3].norm() < weight[2::3].norm() / 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--steps", 0], "steps 0: must be above 0"),
        (["--architecture", "unet"], "must be one of mtunet, mpanet"),
        (["--layout", "widths=4"], "MTU-Net has {'widths'"),
        (["--architecture", "mpanet", "--layout", "tile=50"], "not a multiple of 32"),
        (["--crop", 40], "multiples of 16 from 32 to 1024"),
        ([*TINY_MPANET, "--crop", 64], "takes 32 only"),
        (["--start", "nowhere.tar"], "nowhere.tar: No such file"),
        (["--start", "bundled", "--layout", "tile=64"], "decides the architecture"),
        (["--recipe", "paper", "--batch", 4000], "GB are free; lower --batch"),
    ],
)
def test_bad_options_are_one_line_and_write_nothing(make_set, tmp_path, capsys, options, message):
    assert train(make_set(), tmp_path / "run", *options) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "run").exists()


def test_another_runs_folder_is_left_alone(make_set, tmp_path, capsys):
    data, run = make_set(), tmp_path / "run"
    assert train(data, run, *TINY_MPANET, "--steps", 1) == 0
    kept = (run / "best.safetensors").read_bytes()
    assert train(data, run, *TINY_MPANET, "--steps", 1) == 0
    assert train(data, run, *TINY_MPANET, "--steps", 2) == 1
    assert "holds a run that differs in steps" in capsys.readouterr().err
    (run / "resume.pt").unlink()
    assert train(data, run, *TINY_MPANET, "--steps", 1) == 1
    assert (run / "best.safetensors").read_bytes() == kept
