"""The pretend GPU. Work runs at once, but counts as unfinished until its stream is waited for."""

import threading
import weakref
from collections import Counter
from dataclasses import dataclass, field

_thread = threading.local()


@dataclass
class Machine:
    name: str = "Stand-in"
    integrated: bool = False
    free_bytes: int = 8 << 30
    context_bytes_per_tile: int = 1 << 20
    seconds_per_run: float = 0.0
    can_capture: bool = True
    wrong_by: float = 0.0  # added to the logits, as a miscompiled plan might
    plan_format: int = 1
    build_error: str | None = None
    faulty: bytes = b""  # only graphs that hold these bytes are wrong, or fail to build
    uploaded: int = 0
    downloaded: int = 0
    counts: Counter = field(default_factory=Counter)
    addresses: weakref.WeakValueDictionary = field(default_factory=weakref.WeakValueDictionary)


NOW = Machine()


def stream_stack():
    return _thread.__dict__.setdefault("streams", [])


def current_stream():
    assert stream_stack(), "work was queued on the default stream, which ours do not wait for"
    return stream_stack()[-1]


class Allocation:
    """Remembers its last write and reads, to catch a race between streams."""

    def __init__(self):
        self.write, self.reads = None, {}

    def touch(self, stream, writing):
        assert stream._captured is None, "only the network may run during a capture"
        earlier = [self.write] * bool(self.write) + list(self.reads.items()) * writing
        for other, step in earlier:
            assert other is stream or other._finished >= step, "two streams race on one array"
        stream._queued += 1
        if writing:
            self.write, self.reads = (stream, stream._queued), {}
        else:
            self.reads = self.reads | {stream: stream._queued}
