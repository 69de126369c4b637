"""Blobs as the table that users get: on the scene's own grid, and on the ground."""

import numpy as np

from shipdet_engine.scene.search_area import SearchArea

SHIP = np.dtype(
    [
        ("id", "i4"),
        *((name, "f8") for name in ("row", "col", "lon", "lat", "score")),
        ("area_px", "i8"),
        *((name, "f4") for name in ("length_m", "width_m", "orientation_deg")),
        *((name, "i4") for name in ("row_min", "col_min", "row_max", "col_max")),
        ("at_edge", "?"),
    ]
)
BLOCK = 100_000
PIXEL_VARIANCE = (
    1 / 12
)  # of a pixel taken as a filled square; so too of any bar, per length squared


def ships_of(blobs: np.ndarray, area: SearchArea, mask_excess: tuple[float, float]) -> np.ndarray:
    """The blobs are on the grid that was searched, which resampling changes."""
    scene, searched_shape = area.scene, area.source.shape
    ships = np.zeros(len(blobs), SHIP)
    steps = np.array(scene.source.shape) / searched_shape
    ships["score"] = (1 + np.tanh(blobs["peak"].astype(np.float64) / 2)) / 2
    ships["area_px"] = np.maximum(1, np.round(blobs["area"] * steps.prod()))
    ships["at_edge"] = blobs["touches_nodata"]
    for axis, (name, low, high) in enumerate((("row", "top", "bottom"), ("col", "left", "right"))):
        step, length = steps[axis], scene.source.shape[axis]
        ships[name] = blobs[name] * step + (step - 1) / 2
        ships[f"{name}_min"] = np.floor(blobs[low] * step)
        ships[f"{name}_max"] = np.minimum(np.ceil((blobs[high] + 1) * step), length) - 1
        ships["at_edge"] |= (blobs[low] == 0) | (blobs[high] == searched_shape[axis] - 1)

    for name in ("lon", "lat", "length_m", "width_m", "orientation_deg"):
        ships[name] = np.nan
    if scene.place and not scene.not_located:
        for start in range(0, len(ships), BLOCK):
            part = ships[start : start + BLOCK]
            part["lon"], part["lat"] = scene.place.lonlat(part["row"], part["col"])
            to_metres = scene.place.metres_per_pixel(part["row"], part["col"]) * steps
            _measure_hulls(part, blobs[start : start + BLOCK], to_metres, mask_excess)
    return ships


def _measure_hulls(
    ships: np.ndarray, blobs: np.ndarray, to_metres: np.ndarray, mask_excess: tuple[float, float]
) -> None:
    """As the rectangle on the ground that has the blob's second moments, less the mask's excess."""
    in_pixels = np.array(
        [
            [blobs["row_variance"] + PIXEL_VARIANCE, blobs["covariance"]],
            [blobs["covariance"], blobs["col_variance"] + PIXEL_VARIANCE],
        ]
    )
    (east, mixed), (_, north) = np.einsum("nai,ijn,nbj->abn", to_metres, in_pixels, to_metres)
    mean, excess = (east + north) / 2, np.hypot((north - east) / 2, mixed)
    ships["length_m"] = np.sqrt((mean + excess) / PIXEL_VARIANCE)
    ships["width_m"] = np.sqrt(np.maximum(mean - excess, 0) / PIXEL_VARIANCE)
    ships["orientation_deg"] = np.degrees(np.arctan2(2 * mixed, north - east) / 2).round(1) % 180
    # Unless it is a whole pixel longer than it is wide, its axis is the grid's or is noise.
    pixel = np.linalg.norm(to_metres, axis=1).max(axis=1)
    ships["orientation_deg"][ships["length_m"] - ships["width_m"] < 0.99 * pixel] = np.nan
    # An excess takes no side below half a pixel: so small a hull is there, but not resolved.
    for name, pixels in zip(("length_m", "width_m"), mask_excess, strict=True):
        ships[name] = np.maximum(ships[name] - pixels * pixel, np.minimum(ships[name], pixel / 2))
    ships["length_m"] = np.maximum(ships["length_m"], ships["width_m"])
