"""Train the bundled model, calibrate and screen it, and write all of it into the package.

    python scripts/train_bundled.py SEN2SHIPS BACKGROUNDS WORK

Training resumes from the folder WORK. docs/model.md says where the other two come from.
"""

import argparse
from pathlib import Path

import numpy as np
import sen2ships
import torch
from tqdm import tqdm

from shipdet_engine import bundled
from shipdet_engine.calib.calibration import Calibration
from shipdet_engine.calib.verification import verify
from shipdet_engine.export.onnx_options import OnnxOptions
from shipdet_engine.models.checkpoint import as_safetensors, load_network
from shipdet_engine.scene.settings import Settings
from shipdet_engine.storage import write_atomically
from shipdet_engine.train.augment import lay_cloud
from shipdet_engine.train.folder import BEST
from shipdet_engine.train.options import TrainOptions
from shipdet_engine.train.training import Training, read_cloud

PIXEL_SIZE_M = 8.5  # the middle of the training ports' range on the ground
# INT8 gains nothing on these narrow blocks, and the screen needs the agreement that they cost.
KEPT_IN_FLOAT = ("conv0_0.0", "conv1_0.0")
SCOUT_STEPS = 16_000


def cloud_scenes(clouds: list[Path], work: Path) -> list[Path]:
    """Each picture as 8-bit land, and laid over a sea, so that the scout has seen both."""
    rng, paths = np.random.default_rng(0), []
    for path in clouds:
        cloud, sea = read_cloud(path), rng.normal(16, 0.7, (1024, 1024))
        lay_cloud(sea, np.zeros(sea.shape, np.uint8), cloud, rng)
        for kind, grey in (("land", cloud.grey[:1024, :1024]), ("sea", sea)):
            paths.append(work / f"{path.stem}.{kind}.npy")
            np.save(paths[-1], grey.clip(0, 255).round().astype(np.uint8))
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the bundled model.")
    for name in ("SEN2SHIPS", "BACKGROUNDS", "WORK"):
        parser.add_argument(name.lower(), type=Path, metavar=name)
    parser.add_argument("--start", metavar="MODEL", help="default: from scratch")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    ports, work = options.sen2ships, options.work
    clouds = sen2ships.chips(options.backgrounds, sen2ships.CLOUDS)

    torch.set_flush_denormal(True)
    plan = TrainOptions(
        [ports / name for name in sen2ships.TRAINING],
        [ports / name for name in sen2ships.VALIDATION],
        sen2ships.chips(options.backgrounds, sen2ships.COASTS),
        clouds,
        start=options.start,
        steps=options.steps,
        checks=1,
        seed=options.seed,
    )
    training = Training(plan, work, print)
    for _ in tqdm(
        training, total=training.steps, initial=training.trainer.steps_done, disable=None
    ):
        pass
    write_atomically(bundled.WEIGHTS, as_safetensors(load_network(work / BEST), torch.float16))

    held_out = sen2ships.bands(ports, sen2ships.VALIDATION)
    draft = verify(bundled.WEIGHTS, OnnxOptions(), "fp16", held_out, Settings())
    for graph in draft.manifest.graphs:
        assert graph.gate
        graph.gate["on"] = "the validation ports"
    scenes = [*sen2ships.bands(ports, sen2ships.TRAINING), *cloud_scenes(clouds, work), *plan.empty]
    calibration = Calibration(draft, scenes, held_out, Settings(), print)
    calibration.add_int8(KEPT_IN_FLOAT)
    calibration.add_screen(SCOUT_STEPS)
    bundled.save_draft(calibration.draft.changed(pixel_size_m=PIXEL_SIZE_M))


if __name__ == "__main__":
    main()
