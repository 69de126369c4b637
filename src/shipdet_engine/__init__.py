"""Finds tiny ships in whole infrared satellite scenes."""

import os

# Both runtimes report usage unless told otherwise before they are imported.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from shipdet_engine.builder import build
from shipdet_engine.detector import Detections, Detector
from shipdet_engine.errors import ShipdetError
from shipdet_engine.version import __version__

__all__ = ["Detections", "Detector", "ShipdetError", "__version__", "build"]
