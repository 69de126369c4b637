"""Finds the named tensors in a safetensors or `torch.save` file, and runs none of its code."""

import pickle
import pickletools
import re
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file

from shipdet_engine.errors import ModelError
from shipdet_engine.models.network import Weights

OLD_FORMAT_PICKLES = 4  # a magic number, a version, the machine, and the content
# Nothing that a file names is ever called. One that names these is no honest checkpoint, though.
SUSPECT = re.compile(r"builtins\.(eval|exec|open|__import__)$|(_?io|subprocess|os|posix|nt|sys)\.")


def tensor_groups(path: Path) -> dict[str, Weights]:
    """Each dictionary or pickled module that holds tensors, by its dotted place in the file."""
    try:
        content = load_file(path) if _is_safetensors(path) else _unpickle(path)
        return dict(_groups(content, "", set()))
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror or 'the checkpoint is damaged'}") from None
    except pickle.UnpicklingError:
        cause = "not a checkpoint of plain weights, and anything else could run code when loaded"
        raise ModelError(f"{path}: {cause}; save the network's state_dict() by itself") from None
    except Exception:  # each layer of each format fails in its own way
        raise ModelError(f"{path}: not a PyTorch or safetensors checkpoint, or damaged") from None


def metadata_of(path: Path) -> dict[str, str]:
    if not _is_safetensors(path):
        return {}
    with safe_open(path, "pt") as file:
        return file.metadata() or {}


def _is_safetensors(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"


class _AsDictionary:
    """Stands for a class that the file names. It keeps the items and attributes, and no more."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


class _AsNothing:
    """Stands for NumPy's arrays, scalars and random states."""

    def __new__(cls, *arguments: Any) -> Any:
        return super().__new__(cls)

    def __setstate__(self, state: Any) -> None:
        pass


def _unpickle(path: Path) -> Any:
    """PyTorch's loader for weights makes the tensors, and takes stand-ins for all else."""
    names = _names_in(path)
    if any(map(SUSPECT.match, names)):
        raise pickle.UnpicklingError
    stand_ins: list[Any] = [
        (_AsNothing if name.startswith("numpy.") else _AsDictionary, name) for name in names
    ]
    with torch.serialization.safe_globals(stand_ins), path.open("rb") as file:
        return torch.load(file, map_location="cpu", weights_only=True)


def _names_in(path: Path) -> set[str]:
    def names(file: IO[bytes]) -> Iterator[str]:
        for code, argument, _ in pickletools.genops(file):
            if code.name == "GLOBAL":
                yield str(argument).replace("__builtin__", "builtins").replace(" ", ".")

    with path.open("rb") as file:
        if file.peek(2)[:2] != b"PK":
            return {name for _ in range(OLD_FORMAT_PICKLES) for name in names(file)}
        with zipfile.ZipFile(file) as archive:
            [content] = [name for name in archive.namelist() if name.endswith("/data.pkl")]
            return set(names(archive.open(content)))


def _groups(content: Any, place: str, seen: set[int]) -> Iterator[tuple[str, Weights]]:
    if not isinstance(content, (dict, list, tuple)) or id(content) in seen:
        return
    seen.add(id(content))
    if hasattr(content, "_modules"):
        yield place, dict(_module_tensors(content, "", seen))
        return
    inside = content.items() if isinstance(content, dict) else enumerate(content)
    items = [*inside, *getattr(content, "__dict__", {}).items()]
    if tensors := {str(key): value for key, value in items if isinstance(value, torch.Tensor)}:
        yield place, tensors
    for key, value in items:
        yield from _groups(value, f"{place}{key}.", seen)


def _module_tensors(module: Any, prefix: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Named as `state_dict` would name them."""
    for name, tensor in (module._parameters | module._buffers).items():
        if isinstance(tensor, torch.Tensor):
            yield prefix + name, tensor.detach()
    for name, child in module._modules.items():
        if child is not None and id(child) not in seen:
            seen.add(id(child))
            yield from _module_tensors(child, f"{prefix}{name}.", seen)
