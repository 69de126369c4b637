import numpy as _np

_PINNED = []


def empty_pinned(shape, dtype):
    _PINNED[:] = [*_PINNED[-7:], _np.empty(shape, dtype)]
    return _PINNED[-1]
