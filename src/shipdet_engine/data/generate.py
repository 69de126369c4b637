"""Makes up a near-infrared scene of sea, coast, cloud and ships, at any size, from a seed."""

import numpy as np
from PIL import Image

SEA, LAND, CLOUD, NOISE = 900, 15_000, 30_000, 35
COARSE = 4  # the coast and the clouds are drawn at this fraction of the size
TEXTURE = 1024
SHIP_BOX = 48


def generate_scene(
    height: int, width: int, ships: int, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """uint16 pixels, and the (row, col) of each ship: as many as there is clear water for."""
    rng = np.random.default_rng(seed)
    coarse = -(-height // COARSE), -(-width // COARSE)
    relief, weather = _fractal(rng, coarse, 256, 0.55), _fractal(rng, coarse, 128, 0.6)
    relief -= np.percentile(relief, 80)
    weather -= np.percentile(weather, 88)
    fields = LAND * (1 + 0.17 * _fractal(rng, (TEXTURE, TEXTURE), 64, 0.85))
    waves = SEA + NOISE * rng.standard_normal((TEXTURE + 1, TEXTURE), np.float32)

    pixels = np.empty((height, width), np.uint16)
    for top in range(0, height, TEXTURE):
        rows = min(TEXTURE, height - top)
        land = (_enlarged(relief, top, rows, width) * 60).clip(0, 1)
        cloud = (_enlarged(weather, top, rows, width) * 1.1).clip(0, 1) ** 1.5
        sea = np.resize(rng.permutation(waves), (rows, width))
        ground = sea + land * np.tile(fields[:rows], (1, -(-width // TEXTURE)))[:, :width]
        pixels[top : top + rows] = (ground + cloud * (CLOUD - ground)).clip(0, 65535)
    return pixels, _launch_ships(pixels, ships, rng)


def _fractal(
    rng: np.random.Generator, shape: tuple[int, int], largest: int, roughness: float
) -> np.ndarray:
    total, scale, weight = np.zeros(shape, np.float32), largest, 1.0
    while scale >= 2:
        knots = rng.standard_normal((shape[0] // scale + 2, shape[1] // scale + 2), np.float32)
        box = 0.5, 0.5, 0.5 + shape[1] / scale, 0.5 + shape[0] / scale
        layer = Image.fromarray(knots).resize(shape[::-1], Image.Resampling.BICUBIC, box)
        total += weight * np.asarray(layer)
        scale, weight = scale // 2, weight * roughness
    return total / (total.std() or 1)


def _enlarged(field: np.ndarray, top: int, rows: int, width: int) -> np.ndarray:
    box = 0, top / COARSE, width / COARSE, (top + rows) / COARSE
    return np.asarray(Image.fromarray(field).resize((width, rows), Image.Resampling.BILINEAR, box))


def _launch_ships(pixels: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    rows, cols = np.mgrid[:SHIP_BOX, :SHIP_BOX] - SHIP_BOX // 2
    corners = rng.random((50 * count, 2)) * np.maximum(np.array(pixels.shape) - SHIP_BOX, 0)
    centres: list[tuple[int, int]] = []
    for top, left in corners.astype(int).tolist():
        water = pixels[top : top + SHIP_BOX, left : left + SHIP_BOX]
        if len(centres) == count or water.shape != rows.shape:
            break
        if water.max() > SEA + 10 * NOISE:
            continue
        length, heading = rng.uniform(8, 30), rng.uniform(0, np.pi)
        along = rows * np.cos(heading) + cols * np.sin(heading)
        across = cols * np.cos(heading) - rows * np.sin(heading)
        beam = (1 + length / 16) * np.sqrt((1 - (2 * along / length) ** 6).clip(0))
        hull = (beam - np.abs(across) + 0.5).clip(0, 1) * (beam > 0)
        deck = rng.uniform(5000, 14_000) * rng.uniform(0.75, 1.25, hull.shape)
        water += (hull * deck).astype(np.uint16)
        centres.append((top + SHIP_BOX // 2, left + SHIP_BOX // 2))
    return np.array(centres).reshape(-1, 2)
