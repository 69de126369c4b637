"""Verify a checkpoint, calibrate and screen it, and write all of it into the package.

    python scripts/bundle.py DATA WORK

WORK is the folder that `train_bundled.py` left, and docs/model.md describes DATA.
"""

import argparse
from pathlib import Path

import mosaic
import numpy as np
import sen2ships

from shipdet_engine import bundled
from shipdet_engine.calib.calibration import Calibration
from shipdet_engine.calib.verification import verify
from shipdet_engine.export.onnx_options import OnnxOptions
from shipdet_engine.scene.settings import Settings
from shipdet_engine.storage import write_atomically
from shipdet_engine.train.augment import lay_cloud
from shipdet_engine.train.folder import BEST
from shipdet_engine.train.training import read_cloud

SURF_EVERY = 9  # the dates are much alike, and each takes a tile
# INT8 gains nothing on these narrow blocks, and the screen needs the agreement that they cost.
KEPT_IN_FLOAT = ("conv0_0.0", "conv1_0.0")
SCOUT_STEPS = 24_000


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


def validation_mosaics(data: Path, work: Path) -> list[Path]:
    """The validation ports alone hold too few confident ships to judge by."""
    ports = [mosaic.read_port(data / "sen2ships" / name) for name in sen2ships.VALIDATION]
    water, paths = mosaic.empty_water(ports), [work / f"validation{n}.npy" for n in range(3)]
    for seed, path in enumerate(paths):
        np.save(path, mosaic.compose(ports, water, water, 2000, 0.75, seed)[0])
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description="Bundle a trained model.")
    for name in ("DATA", "WORK"):
        parser.add_argument(name.lower(), type=Path, metavar=name)
    options = parser.parse_args()
    ports, backgrounds, work = (
        options.data / "sen2ships",
        options.data / "backgrounds",
        options.work,
    )
    write_atomically(bundled.WEIGHTS, (work / BEST).read_bytes())

    mosaics = validation_mosaics(options.data, work)
    draft = verify(bundled.WEIGHTS, OnnxOptions(), "fp16", mosaics, Settings())
    for graph in draft.manifest.graphs:
        assert graph.gate
        graph.gate["on"] = "mosaics of the validation ports"
    look_alikes, _ = sen2ships.look_alikes(options.data / "look-alikes", work)
    look_alikes["surf"] = look_alikes["surf"][::SURF_EVERY]
    scenes = [
        *sen2ships.bands(ports, sen2ships.TRAINING),
        *cloud_scenes(sen2ships.chips(backgrounds, sen2ships.CLOUDS), work),
        *sen2ships.chips(backgrounds, sen2ships.COASTS),
        *(path for paths in look_alikes.values() for path in paths),
    ]
    held_out = sen2ships.bands(ports, sen2ships.VALIDATION) + mosaics
    calibration = Calibration(draft, scenes, held_out, Settings(), print)
    calibration.add_int8(KEPT_IN_FLOAT)
    calibration.add_screen(SCOUT_STEPS)
    bundled.save_draft(calibration.draft)


if __name__ == "__main__":
    main()
