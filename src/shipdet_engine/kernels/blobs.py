"""The table that the labelling kernels fill, and the measurements that follow from it."""

import numpy as np

# The order of a row in labelling.cu: sums over a blob's pixels, then maxima.
AREA, ROWS, COLS, ROWS_ROWS, ROWS_COLS, COLS_COLS = range(6)
MINUS_FIRST, MINUS_LEFT, BOTTOM, RIGHT, PEAK, TOUCHES_NODATA = range(6, 12)
SUMS, COLUMNS = 6, 12

BLOB = np.dtype(
    [
        ("area", "i8"),
        ("row", "f8"),
        ("col", "f8"),
        *((side, "i4") for side in ("top", "left", "bottom", "right")),  # inclusive
        *((moment, "f4") for moment in ("row_variance", "covariance", "col_variance")),
        ("peak", "f4"),  # logit
        ("touches_nodata", "?"),
        ("first", "i8"),  # row << 32 | col of its first pixel in reading order
    ]
)


def measurements(table: np.ndarray) -> np.ndarray:
    blobs = np.empty(len(table), BLOB)
    area, rows, cols = table[:, AREA], table[:, ROWS], table[:, COLS]
    blobs["area"], blobs["row"], blobs["col"] = area, rows / area, cols / area
    blobs["first"] = -table[:, MINUS_FIRST]
    blobs["top"], blobs["left"] = blobs["first"] >> 32, -table[:, MINUS_LEFT]
    blobs["bottom"], blobs["right"] = table[:, BOTTOM], table[:, RIGHT]
    blobs["row_variance"] = _central_moment(table[:, ROWS_ROWS], rows, rows, area)
    blobs["covariance"] = _central_moment(table[:, ROWS_COLS], rows, cols, area)
    blobs["col_variance"] = _central_moment(table[:, COLS_COLS], cols, cols, area)
    ordered = table[:, PEAK].astype(np.int32)
    blobs["peak"] = np.where(ordered < 0, ordered ^ 0x7FFFFFFF, ordered).view(np.float32)
    blobs["touches_nodata"] = table[:, TOUCHES_NODATA]
    return blobs


def _central_moment(ab: np.ndarray, a: np.ndarray, b: np.ndarray, area: np.ndarray) -> np.ndarray:
    """Moves the origin into the blob in integers first: far out in a scene, floats would cancel."""
    (a_whole, a_rest), (b_whole, b_rest) = np.divmod(a, area), np.divmod(b, area)
    return (ab - a_whole * b - b_whole * a_rest) / area - (a_rest / area) * (b_rest / area)
