"""Faults that the user can act on. Each message is one line that names the file and the cause."""

import re

# Also where a URL was taken for a path, which leaves it one slash, or was spelt as for GDAL.
QUERY = re.compile(r"((?:\w:/|(?<![\w.])/vsi)[^\s?]*)\?\S*?(?=[:']*(?:\s|$))")
PASSWORD = re.compile(r"(\w://?)[^/\s]*@")


def without_secrets(text: str) -> str:
    """Less the query and password of any URL in it, even of one that was given by mistake."""
    return PASSWORD.sub(r"\1", QUERY.sub(r"\1", text))


class ShipdetError(Exception):
    """The base of every error that shipdet-engine raises on purpose."""

    def __str__(self) -> str:
        # Causes quoted from GDAL, TensorRT and PyTorch can run over several lines.
        lines = without_secrets(super().__str__()).splitlines()
        return " ".join(line.strip() for line in lines if line.strip())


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
