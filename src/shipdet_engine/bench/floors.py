"""The least time that each stage could take here, from its arithmetic and its memory traffic."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx

from shipdet_engine.engine.stopwatch import best_seconds
from shipdet_engine.kernels.device import Device, core_count

GPU_MATRIX_SIDE, CPU_MATRIX_SIDE = 8192, 3072
GPU_COPIES = 64


def network_cost(model: onnx.ModelProto, convolutions: bool = True) -> tuple[int, int]:
    """For a graph of batch 1: the FLOPs of its products, and the bytes that its convolutions move.

    The bytes suppose that every other operator is fused away, and that weights stay in cache.
    """
    graph = onnx.shape_inference.infer_shapes(model).graph
    shapes, sizes = {each.name: list(each.dims) for each in graph.initializer}, {}
    for value in (*graph.input, *graph.value_info, *graph.output):
        tensor = value.type.tensor_type
        shapes[value.name] = [dimension.dim_value for dimension in tensor.shape.dim]
        item = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).itemsize
        sizes[value.name] = item * math.prod(shapes[value.name])
    flops = traffic = 0
    for node in graph.node:
        outputs = math.prod(shapes[node.output[0]])
        if node.op_type == "Conv" and convolutions:
            flops += 2 * outputs * math.prod(shapes[node.input[1]][1:])
            traffic += sizes[node.input[0]] + sizes[node.output[0]]
        elif node.op_type == "MatMul":
            flops += 2 * outputs * shapes[node.input[0]][-1]
    return flops, traffic


def machine_rates(device: Device, precision: str) -> dict[str, float]:
    """FLOP/s of a large matrix product, and bytes/s read plus written by a large copy."""
    xp, stream = device.xp, device.new_stream()
    side, threads = (GPU_MATRIX_SIDE, 1) if device.is_gpu else (CPU_MATRIX_SIDE, core_count())
    with device.finishing(stream):
        matrix = xp.ones(
            (side, side), np.float16 if precision == "fp16" and device.is_gpu else "f4"
        )
        source, target = (xp.ones((threads, (128 << 20) // threads), np.uint8) for _ in range(2))

    def multiply() -> None:
        with device.finishing(stream):
            xp.matmul(matrix, matrix)

    def copy(part: int) -> None:
        # A GPU copies once in the time that a thread takes to wake, so many copies share a wait.
        with device.finishing(stream):
            for _ in range(copies):
                target[part] = source[part]

    copies = GPU_COPIES if device.is_gpu else 1
    with ThreadPoolExecutor(threads) as pool:
        copying = best_seconds(lambda: list(pool.map(copy, range(threads)))) / copies
    return {"flops": 2 * side**3 / best_seconds(multiply), "bytes": 2 * source.nbytes / copying}


def stage_floors(
    network: tuple[float, float] | None,
    rates: dict[str, float],
    tiles: int,
    tile: int,
    pixels: int,
    depth: int,
) -> dict[str, dict[str, float]]:
    """`pixels` are the scene's, of `depth` bytes each. `network` is its FLOPs and bytes a tile."""
    costs: dict[str, tuple[float, float]] = {
        "read": (0, 2 * pixels * depth),
        "gather": (0, tiles * tile**2 * (depth + 4)),
    }
    if network:
        costs["network"] = tiles * network[0], tiles * network[1]
    return {
        stage: {
            "flops": work,
            "bytes": moved,
            "seconds": max(work / rates["flops"], moved / rates["bytes"]),
        }
        for stage, (work, moved) in costs.items()
    }
