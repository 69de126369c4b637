"""Each architecture's export, by the name that `models/` gives it."""

from collections.abc import Callable

from shipdet_engine.export import mpanet, mtunet
from shipdet_engine.export.blueprint import Blueprint, Weights

BLUEPRINTS: dict[str, Callable[[Weights], Blueprint]] = {
    "mtunet": mtunet.blueprint,
    "mpanet": mpanet.blueprint,
}
