"""The paper's four views of the curve through threshold, false alarms and detections."""

import io
from typing import Any

from matplotlib.figure import Figure

LABELS = {"threshold": "threshold", "fa": "Fa (1e-6)", "pd": "Pd"}
VIEWS = (("threshold", "fa", "pd"), ("fa", "pd"), ("threshold", "pd"), ("threshold", "fa"))


def roc_picture(curves: dict[str, list[dict[str, Any]]]) -> bytes:
    figure = Figure(figsize=(11, 9), layout="constrained")
    for place, view in enumerate(VIEWS, 1):
        axes = figure.add_subplot(2, 2, place, projection="3d" if len(view) == 3 else None)
        for name, points in curves.items():
            series = [
                [point[key] * (1e6 if key == "fa" else 1) for point in points] for key in view
            ]
            axes.plot(*series, marker=".", label=name)
        for axis, key in zip("xyz", view, strict=False):
            axes.set(**{f"{axis}label": LABELS[key]})
            if key == "fa" and len(view) == 2:
                axes.set(**{f"{axis}scale": "symlog", f"{axis}lim": (0, None)})
        axes.grid(alpha=0.3)
    axes.legend()
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()
