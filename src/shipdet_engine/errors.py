"""Faults that the user can act on. Each message is one line that names the file and the cause."""


class ShipdetError(Exception):
    """The base of every error that shipdet-engine raises on purpose."""

    def __str__(self) -> str:
        # Causes quoted from GDAL, TensorRT and PyTorch can run over several lines.
        return " ".join(line.strip() for line in super().__str__().splitlines() if line.strip())


class SceneError(ShipdetError):
    """A scene cannot be read, or cannot be processed as asked."""


class ModelError(ShipdetError):
    """A checkpoint is not one of a known network, or does not export faithfully."""


class EngineError(ShipdetError):
    """An engine folder is missing, damaged or of an unknown version."""


class BackendError(ShipdetError):
    """A runtime is missing, failed, or gave a wrong answer."""


class OutputError(ShipdetError):
    """Results cannot be written."""


class SettingsError(ShipdetError, ValueError):
    """An option has a value that makes no sense."""


class CalibrationError(ShipdetError):
    """The scenes given do not yield an engine that passes the agreement gate."""
