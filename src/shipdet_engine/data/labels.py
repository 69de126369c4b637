"""What every kind of label file gives: a class for each pixel of an image."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import shapely
from rasterio import Affine, features
from shapely.errors import ShapelyError

from shipdet_engine.errors import SceneError

# Background is 0. Where shapes overlap, the higher class holds.
UNDECIDED, REJECTED, SHIP = 1, 2, 3


class Labels(Protocol):
    shape: tuple[int, int]  # of the image that they were made on

    def classes(self, top: int, bottom: int) -> np.ndarray:
        """Of those rows, as bytes."""


def drawn(shapes: Sequence[tuple[Any, int]], top: int, bottom: int, width: int) -> np.ndarray:
    """Shapes are in pixels from the image's corner, and take those whose centres they hold."""
    classes = np.zeros((bottom - top, width), np.uint8)
    near = [each for each in shapes if each[0].bounds[3] >= top and each[0].bounds[1] <= bottom]
    near += [(shape.representative_point(), kind) for shape, kind in near if _is_speck(shape)]
    if near:
        ordered = sorted(near, key=lambda each: each[1])
        features.rasterize(ordered, out=classes, transform=Affine.translation(0, top))
    return classes


def _is_speck(shape: Any) -> bool:
    """A boat can be drawn so small that it holds no pixel's centre. It still gets one pixel."""
    left, top, right, bottom = np.floor(shape.bounds).astype(int)
    if max(right - left, bottom - top) > 16:
        return False
    rows, cols = np.mgrid[top : bottom + 1, left : right + 1] + 0.5
    return not shapely.contains_xy(shape, cols, rows).any()


@contextmanager
def read_as(kind: str, path: Path) -> Iterator[None]:
    """Turns whatever is wrong with a label file into one line."""
    try:
        yield
    except OSError as error:
        raise SceneError(f"{path}: {error.strerror}") from None
    except KeyError as error:
        raise SceneError(f"{path}: not valid {kind}: an entry has no {error}") from None
    except (ValueError, TypeError, AttributeError, LookupError, ShapelyError) as error:
        raise SceneError(f"{path}: not valid {kind}: {error}") from None


def version_of(path: Path) -> tuple[int, int]:
    """For caches: training reads the same labels for piece after piece."""
    status = path.stat()
    return status.st_mtime_ns, status.st_size


def read_json(path: Path) -> dict[str, Any]:
    with read_as("JSON", path):
        return _read_json(path, version_of(path))


@lru_cache(maxsize=4)
def _read_json(path: Path, version: tuple[int, int]) -> dict[str, Any]:
    content = json.loads(path.read_bytes())
    return content if isinstance(content, dict) else {}
