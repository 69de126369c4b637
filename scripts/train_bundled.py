"""Train the bundled model, and write its weights, recorded answer and recipe into the package.

    python scripts/train_bundled.py SEN2SHIPS BACKGROUNDS

docs/model.md says where the two folders come from.
"""

import argparse
import json
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tqdm import tqdm

from shipdet_engine import bundled
from shipdet_engine.engine.scaling import choose_scaling, grey_levels
from shipdet_engine.examination import examine
from shipdet_engine.kernels.device import Host
from shipdet_engine.models.checkpoint import as_half_safetensors
from shipdet_engine.models.mtunet import Layout, MTUNet
from shipdet_engine.scene import open_scene
from shipdet_engine.settings import Settings
from shipdet_engine.storage import write_atomically
from shipdet_engine.train.crops import CropSampler
from shipdet_engine.train.loop import initialise, train
from shipdet_engine.train.scenes import TrainingScene

TRAINING_PORTS = (
    *("algiers", "athens", "busan", "casablanca", "klang"),
    *("los_angeles", "qingdao", "san_francisco", "santos"),
)
VALIDATION_PORTS = ("cartagena", "gdynia")
CLOUD_CHIPS = ("cumulus_landsat5_*.tif", "cumulus_sentinel2_*.tif", "l8_cloud_over_land_*.tif")
COAST_CHIPS = ("s2_accra_*.tif", "s2_limassol_*.tif")
PIXEL_SIZE_M = 8.5  # the middle of the training ports' range on the ground
# Crops are far richer in ships than scenes are. This was chosen on the validation ports.
PRIOR_SHIFT = -1.4
SEED = 0


def read(path: Path, scaled: bool = True) -> np.ndarray:
    with closing(open_scene(path)) as scene:
        strip = scene.source.read(0, scene.source.shape[0])
        if scaled:
            return grey_levels(Host(), strip, choose_scaling(scene.source, Host()))
        return strip.pixels.astype(np.float32)


def sampler_of(ports: Path, backgrounds: Path) -> CropSampler:
    scenes, clouds = [], []
    for port in TRAINING_PORTS:
        ships = np.array(Image.open(ports / port / "mask.png")) > 0
        scenes += [
            TrainingScene(read(band), ships) for band in sorted((ports / port).glob("B*.tif"))
        ]
    for pattern in CLOUD_CHIPS + COAST_CHIPS:
        for path in sorted(backgrounds.glob(pattern)):
            grey = read(path, scaled=pattern in COAST_CHIPS)
            if pattern in CLOUD_CHIPS:
                clear, thick = np.percentile(grey, [65, 99.5]).tolist()
                clouds.append(((grey - clear) / (thick - clear)).clip(0, 1))
                # With no sea in the chip, the usual stretch would make its land as dark as one.
                grey = (grey / thick * 220).clip(0, 255)
            scenes.append(TrainingScene(grey, np.zeros(grey.shape, bool)))
    return CropSampler(scenes, clouds, SEED)


def record_checks(ports: Path) -> None:
    scenes = [band for port in VALIDATION_PORTS for band in sorted((ports / port).glob("B*.tif"))]
    recipe, _, answer = examine(bundled.WEIGHTS, "fp16", scenes, Settings(), PIXEL_SIZE_M)
    for graph in recipe.graphs.values():
        graph["gate"]["on"] = "the validation ports"
    write_atomically(bundled.ANSWER, answer)
    write_atomically(bundled.RECIPE, json.dumps(asdict(recipe), indent=2).encode() + b"\n")


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the bundled model.")
    parser.add_argument("ports", type=Path, metavar="SEN2SHIPS")
    parser.add_argument("backgrounds", type=Path, metavar="BACKGROUNDS")
    parser.add_argument("--minutes", type=float, default=105, help="0 only repeats the checks")
    options = parser.parse_args()

    if options.minutes:
        torch.manual_seed(SEED)
        torch.set_flush_denormal(True)
        network = MTUNet(Layout())
        initialise(network)
        sampler = sampler_of(options.ports, options.backgrounds)
        steps = tqdm(train(network, sampler, 60 * options.minutes), unit="step")
        for loss in steps:
            steps.set_postfix(loss=f"{loss:.2f}", refresh=False)
        assert network.final.bias is not None
        network.final.bias.data += PRIOR_SHIFT
        write_atomically(bundled.WEIGHTS, as_half_safetensors(network))
    record_checks(options.ports)


if __name__ == "__main__":
    main()
