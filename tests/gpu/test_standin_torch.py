"""The torch backend's CUDA branch, with its capture played by recording PyTorch's own operators."""

import inspect
import sys
import threading
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import pytest
import standins
import toy

from shipdet_engine import Detector, ShipdetError

torch = pytest.importorskip("torch")


@pytest.fixture
def fake_cuda(fake_gpu, monkeypatch):
    from torch.utils._python_dispatch import TorchDispatchMode

    from shipdet_engine.engine.backends import torch as backend

    class Graph(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            assert torch.backends.cudnn.conv.fp32_precision == "ieee"
            result = operator(*arguments, **(options or {}))
            self.__dict__.setdefault("steps", []).append(
                (operator, arguments, options or {}, result)
            )
            return result

        def replay(self):
            fake_gpu.counts["replays"] += 1
            assert state.stream is standins.machine.current_stream()
            for operator, arguments, options, result in self.steps:
                result.copy_(operator(*arguments, **options))

    @contextmanager
    def on_stream(stream):
        state.stream = stream
        yield
        state.stream = None

    def replace(owner, name, stand_in):
        """Calls must also fit the real signature."""
        real = getattr(owner, name)
        signature = inspect.signature(real)

        def checked(*arguments, **options):
            signature.bind(*arguments, **options)
            return stand_in(*arguments, **options)

        monkeypatch.setattr(owner, name, checked)

    state, graph_class = threading.local(), backend.TorchGraph
    replace(torch.cuda, "is_available", lambda: True)
    replace(torch.cuda, "empty_cache", lambda: None)
    replace(
        torch.cuda, "ExternalStream", lambda pointer, device: standins.cupy._Stream._all[pointer]
    )
    replace(torch.cuda, "stream", on_stream)
    replace(torch.cuda, "CUDAGraph", Graph)
    replace(torch.cuda, "graph", lambda graph, **options: graph)
    replace(torch, "from_dlpack", lambda array: torch.from_numpy(array._values))
    replace(torch, "compile", lambda function, **options: pytest.fail("it was not asked for"))
    replace(backend, "TorchGraph", lambda model, device: graph_class(model))
    return SimpleNamespace(backend=backend, counts=fake_gpu.counts)


def test_without_tensorrt_a_gpu_uses_torch_in_fp16(fake_cuda, toy_engine, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    pixels = toy.scene(ships=30)
    found = Detector(toy_engine, batch=3).detect(pixels)
    toy.assert_ships_are(found.ships, pixels > 128, toy.logits_of(pixels))
    assert (found.record["backend"], found.record["precision"]) == ("torch", "fp16")
    assert fake_cuda.counts["replays"] > found.record["counts"]["tiles"] / 3
    assert torch.backends.cudnn.allow_tf32, "the process's own setting is put back"


def test_running_out_of_memory_is_one_line(fake_cuda, toy_engine, monkeypatch):
    def exhausted(model, device):
        raise torch.cuda.OutOfMemoryError(
            "Tried to allocate 96 MiB. If reserved memory is large..."
        )

    monkeypatch.setattr(fake_cuda.backend, "TorchGraph", exhausted)
    with pytest.raises(ShipdetError, match=r"not even one tile fits .* allocate 96 MiB\.$"):
        Detector(toy_engine, "torch", batch=4).detect(toy.scene())


@pytest.mark.parametrize("works", [True, False])
def test_a_graph_that_does_not_compile_runs_eagerly(
    fake_cuda, toy_engine, monkeypatch, caplog, works
):
    def broken(tiles):
        raise torch._dynamo.exc.TorchDynamoException("no C compiler")

    monkeypatch.setenv("SHIPDET_TORCH_COMPILE", "1")
    monkeypatch.setattr(torch, "compile", lambda forward, **_: forward if works else broken)
    found = Detector(toy_engine, "torch", batch=1).detect(toy.scene())
    toy.assert_ships_are(found.ships, toy.scene() > 128)
    assert found.record["runtime"].endswith(", compiled") == works
    assert ("without torch.compile: no C compiler" in caplog.text) != works


def test_no_graph_uses_up_the_compilations_of_another(monkeypatch):
    from shipdet_engine.engine.backends.torch import TorchGraph, compiled_apart

    traced = []
    counting = partial(torch.compile, backend=lambda graph, _: traced.append(graph) or graph)
    monkeypatch.setattr(torch, "compile", counting)
    with torch._dynamo.config.patch(cache_size_limit=1):
        for side in (32, 48):
            graph = TorchGraph(toy.draft_of(side).exporter.dense(None))
            tiles = torch.rand(1, 1, side, side)
            assert torch.equal(compiled_apart(graph)(tiles), graph(tiles))
    assert len(traced) == 2
