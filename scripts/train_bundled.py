"""Fine-tune the bundled model, in stages. `bundle.py` then writes the result into the package.

    python scripts/train_bundled.py DATA WORK --start MODEL

It resumes from the folder WORK, and leaves WORK/best.safetensors. docs/model.md describes DATA.
"""

import argparse
import json
from pathlib import Path

import sen2ships
import torch
from tqdm import tqdm

from shipdet_engine.models.checkpoint import as_safetensors, load_network
from shipdet_engine.models.network import TrainedFor
from shipdet_engine.storage import write_atomically
from shipdet_engine.train.folder import BEST, LAST
from shipdet_engine.train.options import TrainOptions
from shipdet_engine.train.training import Training

# The part of the recipe that each stage ends at, and its steps.
STAGES = ((0.4, 3600), (0.75, 3000), (1.0, 1700))
# The pixel size is the middle of the training ports' range on the ground.
# The masks' excess comes from `score_bundled.py --validation`.
TRAINED_FOR = TrainedFor(
    stretch_8_bit=True, pixel_size_m=8.5, pixel_range_m=(5.0, 30.0), mask_excess=(0.3, 2.0)
)
# Logits added to the bias of best merit: the least, in halves, at which `score_bundled.py
# --validation` finds 92% of its pasted hulls. Merit alone gives up too many small ships.
LENIENCE = 1.0


def options_of(data: Path, work: Path, **course: object) -> TrainOptions:
    ports, backgrounds = data / "sen2ships", data / "backgrounds"
    training, held_out = sen2ships.look_alikes(data / "look-alikes", work)
    return TrainOptions(
        [ports / name for name in sen2ships.TRAINING],
        [ports / name for name in sen2ships.VALIDATION],
        empty=[*training["surf"], *training["sea"]],
        land=training["land"],
        unlabelled=[*training["with-boats"], *sen2ships.chips(backgrounds, sen2ships.COASTS)],
        validate_empty=[path for paths in held_out.values() for path in paths],
        clouds=sen2ships.chips(backgrounds, sen2ships.CLOUDS),
        checks=1,
        **course,  # type: ignore[arg-type]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the bundled model.")
    for name in ("DATA", "WORK"):
        parser.add_argument(name.lower(), type=Path, metavar=name)
    parser.add_argument("--start", metavar="MODEL", help="default: from scratch")
    parser.add_argument("--stage", type=int, help="run this one alone, counting from 1")
    options = parser.parse_args()
    torch.set_flush_denormal(True)

    work, start, first = options.work, options.start, 0.0
    for number, (last, steps) in enumerate(STAGES, 1):
        folder = work / f"stage{number}"
        if options.stage in (None, number):
            course = {"start": start, "span": (first, last), "steps": steps, "seed": number}
            training = Training(options_of(options.data, work, **course), folder, print)
            for step in tqdm(training, total=steps, initial=training.trainer.steps_done):
                if step.scores:
                    tqdm.write(json.dumps(step.scores))
            best = load_network(folder / BEST)
            assert best.head.bias is not None
            best.head.bias.data += LENIENCE
            best.trained_for = TRAINED_FOR
            write_atomically(work / BEST, as_safetensors(best, torch.float16))
        start, first = folder / LAST, last


if __name__ == "__main__":
    main()
