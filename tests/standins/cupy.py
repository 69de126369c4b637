"""As much of CuPy as we use. Arrays refuse to mix with the host's, as real ones do."""

import operator as _operator
import re as _re
import types as _types
import weakref as _weakref

import numpy as _np

from shipdet_engine.kernels import _host
from standins import cupyx as _cupyx
from standins import machine as _machine

__version__ = "0.stand-in"


def _unwrap(value):
    assert not isinstance(value, _np.ndarray), "a host array was used on the GPU"
    if isinstance(value, (list, tuple)):
        return type(value)(map(_unwrap, value))
    if isinstance(value, ndarray):
        value._allocation.touch(_machine.current_stream(), writing=False)
        return value._values
    return value


def _wrap(values):
    if isinstance(values, tuple):
        return tuple(map(_wrap, values))
    array = ndarray(_np.asarray(values), _machine.Allocation())
    array._written()
    return array


def _computed(function):
    return lambda *arguments, **options: _wrap(function(*_unwrap(arguments), **options))


class ndarray:
    __array_ufunc__ = None

    def __init__(self, values, allocation):
        self._values, self._allocation = values, allocation

    shape, dtype, size, ndim, nbytes = (
        property(_operator.attrgetter(f"_values.{name}"))
        for name in ("shape", "dtype", "size", "ndim", "nbytes")
    )
    device = property(lambda self: _Device())
    __cuda_array_interface__ = property(lambda self: {"array": self})

    @property
    def data(self):
        _machine.NOW.addresses[id(self)] = self
        return _types.SimpleNamespace(ptr=id(self))

    def _written(self):
        self._allocation.touch(_machine.current_stream(), writing=True)

    def _view(self, values):
        return ndarray(values, self._allocation)

    def __array__(self, *arguments, **options):
        raise TypeError("a GPU array was used on the host")

    def __len__(self):
        return len(self._values)

    def __getitem__(self, index):
        if isinstance(index, ndarray):
            return _wrap(_unwrap(self)[_unwrap(index)])
        return self._view(self._values[index if isinstance(index, tuple) else (index, ...)])

    def __setitem__(self, index, value):
        self._values[_unwrap(index)] = _unwrap(value)
        self._written()

    def __int__(self):
        return int(self.get())

    def __bool__(self):
        return bool(self.get())

    def get(self):
        values = _unwrap(self).copy()
        _machine.current_stream().synchronize()
        _machine.NOW.downloaded += values.nbytes
        return values

    def set(self, arr, stream):
        assert any(arr.base is pinned for pinned in _cupyx._PINNED), "the source is not pinned"
        assert (arr.shape, arr.dtype) == (self.shape, self.dtype)
        self._allocation.touch(stream, writing=True)
        self._values[...] = arr
        stream._copies.append((stream._queued, arr, arr.copy()))
        _machine.NOW.uploaded += arr.nbytes

    def reshape(self, *shape):
        return self._view(self._values.reshape(*shape))

    def transpose(self, *axes):
        return self._view(self._values.transpose(*axes))

    def view(self, dtype):
        return self._view(self._values.view(dtype))

    def astype(self, dtype, copy=True):
        return self if dtype == self.dtype and not copy else _wrap(_unwrap(self).astype(dtype))

    def fill(self, value):
        self[...] = value

    copy, sum, any, all = (_computed(getattr(_np, name)) for name in ("copy", "sum", "any", "all"))
    __eq__, __ne__, __lt__, __or__, __and__, __lshift__, __sub__ = (
        _computed(getattr(_operator, name))
        for name in ("eq", "ne", "lt", "or_", "and_", "lshift", "sub")
    )


zeros, ones, arange, concatenate, argsort, cumsum, isfinite = (
    _computed(getattr(_np, name))
    for name in ("zeros", "ones", "arange", "concatenate", "argsort", "cumsum", "isfinite")
)


def unique(ar, return_index, return_inverse):
    return _wrap(_np.unique(_unwrap(ar), return_index, return_inverse))


def matmul(x1, x2):
    return _wrap(_unwrap(x1)[:8, :8] @ _unwrap(x2)[:8, :8])  # only ever timed


def full(shape, fill_value, dtype):
    return _wrap(_np.full(shape, fill_value, dtype))


def empty(shape, dtype):
    return _wrap(_np.full(shape, 77, dtype))


def asarray(a):
    return a.__cuda_array_interface__["array"]


def ascontiguousarray(a):
    return a if a._values.flags.c_contiguous else _wrap(_np.ascontiguousarray(_unwrap(a)))


def asnumpy(a):
    return a.get()


class RawModule:
    def __init__(self, *, code, options, name_expressions):
        self._code, self._names = code, name_expressions

    def get_function(self, name):
        assert name in self._names
        declared = _re.search(rf"KERNEL {name.partition('<')[0]}\((.*?)\)", self._code, _re.S)
        parameters = [parameter.strip() for parameter in declared[1].split(",")]

        def launch(grid, block, args):
            assert 0 < grid[0] < 2**31 and 0 < block[0] <= 1024
            values = [_argument(*pair) for pair in zip(parameters, args, strict=True)]
            getattr(_host, name)(min(grid[0], 3), False, *values)

        return launch


def _argument(parameter, value):
    """A real launch copies bytes unchecked, so the widths must be the parameter's own."""
    if "*" not in parameter:
        assert type(value) is {"Index": _np.int64, "double": _np.float64}[parameter.split()[0]]
        return value.item()
    if isinstance(value, _np.uint64) and value == 0:
        return None
    assert isinstance(value, ndarray), f"{parameter} got no GPU array"
    if not parameter.startswith("const"):
        value._written()
    return _unwrap(value)


class _CudaError(RuntimeError):
    pass


class _Graph:
    def __init__(self, work):
        self._work = work

    def launch(self, stream):
        _machine.NOW.counts["graph launches"] += 1
        for step in self._work:
            step(stream)


class _Stream:
    _all = _weakref.WeakValueDictionary()  # noqa: RUF012
    ptr = property(id)

    def __init__(self, *, non_blocking):
        self._queued = self._finished = 0
        self._copies, self._captured = [], None
        self._all[id(self)] = self

    def __enter__(self):
        _machine.stream_stack().append(self)
        return self

    def __exit__(self, *error):
        _machine.stream_stack().pop()

    def _finish(self, step):
        self._finished = max(self._finished, step)
        while self._copies and self._copies[0][0] <= step:
            _, pinned, sent = self._copies.pop(0)
            assert _np.array_equal(pinned, sent), "a pinned buffer was refilled during its copy"

    def synchronize(self):
        assert self._captured is None, "a capture forbids waiting"
        self._finish(self._queued)

    def begin_capture(self):
        assert self._finished == self._queued
        self._captured = []

    def end_capture(self):
        work, self._captured = self._captured, None
        if not _machine.NOW.can_capture:
            raise _CudaError("cudaErrorStreamCaptureInvalidated")
        return _Graph(work)


class _Event:
    def __init__(self, *, disable_timing):
        self._mark = None

    def record(self, stream):
        self._mark = stream, stream._queued

    def synchronize(self):
        if self._mark:
            self._mark[0]._finish(self._mark[1])


class _Device:
    pci_bus_id = "0000:00:00.0"

    def __init__(self, device=None):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass

    def synchronize(self):
        for stream in list(_Stream._all.values()):
            stream.synchronize()


class _MemoryPool:
    def free_all_blocks(self):
        pass


def get_default_memory_pool():
    return _MemoryPool()


cuda = _types.SimpleNamespace(
    Stream=_Stream,
    Event=_Event,
    Device=_Device,
    Graph=_Graph,
    MemoryPool=_MemoryPool,
    get_current_stream=_machine.current_stream,
    runtime=_types.SimpleNamespace(
        CUDARuntimeError=_CudaError,
        getDeviceCount=lambda: 1,
        getDevice=lambda: 0,
        getDeviceProperties=lambda device: {
            "name": _machine.NOW.name.encode(),
            "major": 8,
            "minor": 7,
            "integrated": _machine.NOW.integrated,
        },
        memGetInfo=lambda: (_machine.NOW.free_bytes, 16 << 30),
    ),
)
