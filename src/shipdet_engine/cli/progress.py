"""A terminal's bar for the scene that is on the network."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock
from typing import Any

from shipdet_engine.cli.options import printable
from shipdet_engine.scene.origin import Origin


class ProgressBar:
    def __init__(self) -> None:
        self._lock = RLock()
        self._bar: Any = None
        self._scene: Origin | None = None

    def show(self, scene: Origin, passed: int, tiles: int) -> None:
        if tiles == 1:  # it would be over before tqdm was imported
            return
        from tqdm import tqdm

        with self._lock:
            if scene != self._scene:
                with self.hidden():
                    name, self._scene = printable(scene.name), scene
                    self._bar = tqdm(desc=name, total=tiles, unit="tile", leave=False, smoothing=0)
            self._bar.update(passed - self._bar.n)

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """For printing a line. The next tile brings the bar back."""
        with self._lock:
            if self._bar is not None:
                self._bar.close()
            self._bar = self._scene = None
            yield
