"""Finds tiny ships in whole infrared satellite scenes."""

import os
from typing import TYPE_CHECKING

from shipdet_engine.errors import ShipdetError
from shipdet_engine.version import __version__

if TYPE_CHECKING:
    from shipdet_engine.builder import build
    from shipdet_engine.detector import Detections, Detector

# Both runtimes report usage unless told otherwise before they are imported.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__all__ = ["Detections", "Detector", "ShipdetError", "__version__", "build"]


def __getattr__(name: str) -> object:
    """Imports on first use, so that each command pays only for what it needs."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "build":
        from shipdet_engine.builder import build

        return build
    from shipdet_engine import detector

    return getattr(detector, name)
