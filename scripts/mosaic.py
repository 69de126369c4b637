"""Compose a benchmark scene of real pixels, with its ship mask, from small real scenes.

    python scripts/mosaic.py DATA coast.tif                  # 20% port, 15% land and cloud, 65% sea
    python scripts/mosaic.py DATA ports.tif --port-share 1   # the worst case for a screen

It writes a uint16 GeoTIFF and NAME.truth.tif. docs/model.md describes the folder DATA.
"""

import argparse
from contextlib import closing
from pathlib import Path

import numpy as np
import rasterio
import sen2ships
from PIL import Image
from scipy import ndimage

from shipdet_engine.scene.scene import open_scene

PIECE = 1000
WATER_LEVEL, LAND_SHARE, SHIPS_A_PIECE = 800, 0.15, 1.5
PORT_UNITS = 6.5535  # the ports store a reflectance of 1 as 65535, and Sentinel-2 as 10000
Patch = tuple[np.ndarray, np.ndarray]  # pixels, ship mask


def read(path: Path) -> np.ndarray:
    with closing(open_scene(path)) as scene:
        return scene.source.read(0, scene.source.shape[0]).pixels.astype(np.float32)


def read_port(folder: Path) -> Patch:
    pixels = read(folder / "B08.tif")
    return pixels - np.percentile(pixels, 10) + WATER_LEVEL, np.array(
        Image.open(folder / "mask.png")
    ) > 0


def empty_water(ports: list[Patch], side: int = 125) -> list[Patch]:
    found = []
    for pixels, mask in ports:
        for top in range(0, pixels.shape[0] - side, side):
            for left in range(0, pixels.shape[1] - side, side):
                box = np.s_[top : top + side, left : left + side]
                if not mask[box].any() and 0 < np.ptp(pixels[box]) < 1500:
                    found.append((pixels[box] - np.median(pixels[box]) + WATER_LEVEL, mask[box]))
    return found


def lone_ships(ports: list[Patch], rim: int = 8) -> list[Patch]:
    """Ships with only water round them, as brightness above that water, faded out at the rim."""
    found = []
    for pixels, mask in ports:
        labels, _ = ndimage.label(mask, np.ones((3, 3)))
        for label, tight in enumerate(ndimage.find_objects(labels), 1):
            box = tuple(slice(max(0, side.start - rim), side.stop + rim) for side in tight)
            ship = labels[box] == label
            distance = ndimage.distance_transform_edt(~ship)
            around = pixels[box][distance > 3]
            if np.ptp(around) < 3000:
                found.append(
                    ((pixels[box] - np.median(around)) * np.clip(2 - distance / 3, 0, 1), ship)
                )
    return found


def fill_piece(patch: Patch, rng: np.random.RandomState) -> Patch:
    """A random window of the patch, mirrored outwards where the patch is smaller than a piece."""
    turns = rng.randint(4)
    grown = [
        np.pad(
            np.rot90(a, turns),
            [(0, max(0, PIECE - n)) for n in np.rot90(a, turns).shape],
            "symmetric",
        )
        for a in patch
    ]
    top, left = (rng.randint(n - PIECE + 1) for n in grown[0].shape)
    pixels, mask = (a[top : top + PIECE, left : left + PIECE].copy() for a in grown)
    return pixels, mask


def land_of(paths: list[Path]) -> list[Patch]:
    return [(a / np.percentile(a, 99.5) * 30000, np.zeros(a.shape, bool)) for a in map(read, paths)]


def rough_water(paths: list[Path]) -> list[Patch]:
    seas = ((a - np.median(a)) * PORT_UNITS + WATER_LEVEL for a in map(read, paths))
    return [(sea, np.zeros(sea.shape, bool)) for sea in seas]


def compose(
    ports: list[Patch],
    land: list[Patch],
    water: list[Patch],
    size: int,
    port_share: float,
    seed: int,
) -> Patch:
    rng, ships = np.random.RandomState(seed), lone_ships(ports)
    count = -(-size // PIECE)
    scene, truth = np.zeros((count * PIECE,) * 2, np.uint16), np.zeros((count * PIECE,) * 2, bool)
    for index, rank in enumerate(rng.permutation(count**2) / count**2):
        pool = ports if rank < port_share else land if rank < port_share + LAND_SHARE else water
        pixels, mask = fill_piece(pool[rng.randint(len(pool))], rng)
        for _ in range(rng.poisson(SHIPS_A_PIECE) if pool is water else 0):
            glow, ship = ships[rng.randint(len(ships))]
            box = tuple(slice(start := rng.randint(PIECE - n), start + n) for n in ship.shape)
            pixels[box] += glow
            mask[box] |= ship
        box = tuple(slice(n * PIECE, (n + 1) * PIECE) for n in divmod(index, count))
        scene[box], truth[box] = pixels.clip(0, 65535), mask
    return scene[:size, :size], truth[:size, :size]


def write(path: Path, pixels: np.ndarray) -> None:
    height, width = pixels.shape
    grid = rasterio.Affine(10, 0, 400_000, 0, -10, 4_800_000)
    with rasterio.open(
        path,
        "w",
        "GTiff",
        width,
        height,
        1,
        "EPSG:32632",
        grid,
        pixels.dtype,
        tiled=True,
        compress="deflate",
    ) as out:
        out.write(pixels, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description="Compose a benchmark scene.")
    for name in ("DATA", "OUT"):
        parser.add_argument(name.lower(), type=Path, metavar=name)
    parser.add_argument("--size", type=int, default=10_000)
    parser.add_argument("--port-share", type=float, default=0.2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rough", action="store_true", help="with the look-alikes' sea and cloud")
    parser.add_argument("--tuning", action="store_true", help="with none of the test-only data")
    options = parser.parse_args()
    names = sen2ships.VALIDATION + sen2ships.TRAINING[:1] if options.tuning else sen2ships.TEST
    ports = [read_port(options.data / "sen2ships" / name) for name in names]
    cumulus = "cumulus_*[25]_nir.tif" if options.tuning else "cumulus_*_nir.tif"
    land, water = sorted(options.data.glob(f"backgrounds/{cumulus}")), empty_water(ports)
    if options.rough:
        look_alikes = options.data / "look-alikes" / ("train" if options.tuning else "test")
        land = sorted(look_alikes.glob("land/s2_cumulus*_B08.tif"))
        water = rough_water(sorted(look_alikes.glob("sea/*_B08.tif")))
    scene, truth = compose(
        ports, land_of(land), water, options.size, options.port_share, options.seed
    )
    write(options.out, scene)
    write(options.out.with_suffix(".truth.tif"), truth.astype(np.uint8) * 255)
    print(f"{options.out}: {ndimage.label(truth, np.ones((3, 3)))[1]} ships")


if __name__ == "__main__":
    main()
