"""Time spent in each stage of a scene. Stages overlap, so they add up to more than it took."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Stopwatch:
    def __init__(self) -> None:
        self.laps: dict[str, list[float]] = defaultdict(list)
        self._lock, self._start = threading.Lock(), time.perf_counter()

    def elapsed(self) -> float:
        return time.perf_counter() - self._start

    @contextmanager
    def paused(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._start += time.perf_counter() - start

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        with self._lock:
            self.laps[name].append(time.perf_counter() - start)

    def totals(self) -> dict[str, float]:
        return {name: sum(laps) for name, laps in self.laps.items()}


def best_seconds(work: Callable[[], object], rounds: int = 5) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)
