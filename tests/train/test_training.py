import itertools

import numpy as np
import pytest
import torch

from shipdet_engine.bench.generate import generate_scene
from shipdet_engine.models.mtunet import Attention, Layout, MTUNet
from shipdet_engine.train import loop
from shipdet_engine.train.crops import CropSampler
from shipdet_engine.train.scenes import SHIP, UNSURE, TrainingScene


@pytest.fixture(scope="module")
def scene():
    pixels, centres = generate_scene(512, 512, 30)
    near = np.zeros(pixels.shape, bool)
    for row, col in centres[1:]:  # the first is left unlabelled
        near[row - 16 : row + 16, col - 16 : col + 16] = True
    made = TrainingScene(10 + pixels / 130, near & (pixels > 3000))
    made.unlabelled = tuple(centres[0])
    return made


def test_unlabelled_boats_are_left_out_of_the_loss(scene):
    assert scene.classes[scene.unlabelled] == UNSURE
    classes, logits = torch.tensor([SHIP, 0, UNSURE]), torch.zeros(3, requires_grad=True)
    loop.loss_of(logits, classes).backward()
    assert logits.grad.sign().tolist() == [-1, 1, 0]


def test_crops_are_seeded_and_their_masks_lie_on_bright_pixels(scene):
    first, again = (CropSampler([scene], [], seed=1) for _ in range(2))
    contrasts = []
    for _ in range(60):
        crop = first.draw(64)
        np.testing.assert_array_equal(crop.grey, again.draw(64).grey)
        if (crop.classes == SHIP).any():
            contrasts.append(crop.grey[crop.classes == SHIP].mean() - np.percentile(crop.grey, 20))
    assert len(contrasts) > 30 and min(contrasts) > 5


def test_training_lowers_the_loss_and_caps_the_attention_scores(scene, monkeypatch):
    monkeypatch.setattr(loop.time, "monotonic", itertools.count().__next__)  # a second a step
    monkeypatch.setattr(loop, "PHASES", [loop.Phase(1, side=48, batch=6)])
    monkeypatch.setattr(loop, "PEAK_RATE", 2e-2)
    torch.manual_seed(0)
    network = MTUNet(Layout((4, 4, 8, 8, 8), (1, 1, 1, 1)))
    loop.initialise(network)
    attention = next(each for each in network.modules() if isinstance(each, Attention))
    attention.qkv_layer.weight.data *= 1000
    losses = list(loop.train(network, CropSampler([scene], [], 0), seconds=120))
    assert np.mean(losses[-20:]) < 0.8 * np.mean(losses[:20])
    assert attention.qkv_layer.weight[0::3].norm() < attention.qkv_layer.weight[2::3].norm() / 10
