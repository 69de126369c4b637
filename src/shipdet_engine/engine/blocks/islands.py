"""Runs an island, the part of a graph that has no block kernel, on OpenVINO."""

from threading import Lock
from typing import Any

import numpy as np

from shipdet_engine.kernels.blocks import BLOCK, CHUNK, BlockMap, in_chunks

QUERIES_AT_ONCE = 2048  # it bounds the memory of the hidden layer, and each run repeats the keys


class Island:
    """It is compiled when first run: a screened scene may never need it, nor OpenVINO."""

    def __init__(self, graph: np.ndarray, lanes: int) -> None:
        self._graph, self._lanes, self._lock = graph, lanes, Lock()
        self._compiled: Any = None
        self._idle: list[Any] = []

    def run(self, out: BlockMap, inputs: list[np.ndarray], by_token: bool) -> None:
        """On one tile."""
        request = self._request()

        def infer(*arrays: np.ndarray) -> np.ndarray:
            request.start_async(list(arrays), share_inputs=True)
            request.wait()
            return request.get_output_tensor().data

        if by_token:
            side, within = inputs[0].shape[-1], np.arange(BLOCK, dtype=np.int32)
            _, rows, cols = BLOCK * out.at.places.T[..., None, None]
            tokens = 1 + (rows + within[:, None]) * side + cols + within  # after the class token
            for first in range(0, len(tokens), step := QUERIES_AT_ONCE // BLOCK**2):
                found = infer(*inputs, (some := tokens[first : first + step]).ravel())
                found = in_chunks(found, axis=2).reshape(*some.shape, -1, CHUNK)
                out.computed[first : first + step] = found.transpose(0, 3, 1, 2, 4)
        else:
            out.take(infer(*inputs))
        self._idle.append(request)

    def _request(self) -> Any:
        with self._lock:
            if self._compiled is None:
                from shipdet_engine.engine.backends.openvino import compiled

                self._compiled = compiled(self._graph.tobytes(), self._lanes)
            return self._idle.pop() if self._idle else self._compiled.create_infer_request()
