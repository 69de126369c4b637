"""Each architecture's export, by the name that `models/` gives it."""

from collections.abc import Callable

from shipdet_engine.export import mpanet, mtunet
from shipdet_engine.export.exporter import Exporter, Weights

EXPORTERS: dict[str, Callable[[Weights], Exporter]] = {
    "mtunet": mtunet.exporter,
    "mpanet": mpanet.exporter,
}
