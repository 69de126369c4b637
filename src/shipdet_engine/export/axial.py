"""MPANet's attention along the rows or the columns of a square map."""

import numpy as np

from shipdet_engine.export.exporter import Weights, folded, norm_affine
from shipdet_engine.export.graph import GraphWriter, Value

HEADS = 8


def axial_attention(
    graph: GraphWriter, weights: Weights, name: str, x: Value, side: int, along_rows: bool
) -> Value:
    kernel, bias = folded(weights, f"{name}.qkv_transform", f"{name}.bn_qkv")
    width = kernel.shape[1]
    group = width // HEADS
    # With the bias as a last column: (heads, channels of a head, inputs + 1).
    rows = np.column_stack([kernel[..., 0], bias]).reshape(HEADS, 2 * group, -1)
    query, key, value = np.split(rows, [group // 2, group], axis=1)
    score_gains = norm_affine(weights, f"{name}.bn_similarity")[0].reshape(-1, HEADS, 1, 1)
    gains, offsets = (
        each.reshape(HEADS, group, -1) for each in norm_affine(weights, f"{name}.bn_output")
    )
    value = value * gains[..., :1]
    value[..., -1] += offsets.sum(axis=2)  # the shares add up to 1

    # (lines, place on the line, inputs)
    lines = graph.reshape(
        graph.transpose(x, *((0, 2, 3, 1) if along_rows else (0, 3, 2, 1))), -1, side, width
    )

    def project(matrix: np.ndarray) -> Value:
        """(lines, place, heads, channels)"""
        flat = matrix.reshape(-1, width + 1)
        y = graph.node("Add", graph.node("MatMul", lines, flat[:, :-1].T), flat[:, -1])
        return graph.reshape(y, 0, 0, *matrix.shape[:2])

    if f"{name}.relative" not in weights:
        scores = graph.node(
            "MatMul",
            graph.transpose(project(query * score_gains[0]), 0, 2, 1, 3),
            graph.transpose(project(key), 0, 2, 3, 1),
        )
        shares = graph.node("Softmax", scores, axis=-1)
        y = graph.node("MatMul", shares, graph.transpose(project(value), 0, 2, 1, 3))
        y = graph.transpose(y, 0, 2, 1, 3)
    else:
        places = np.arange(side)
        table = weights[f"{name}.relative"].astype(np.float64)[
            :, places[:, None] - places + side - 1
        ]
        for_query, for_key, for_value = np.split(table, [group // 2, group])
        scores = None
        for c in range(group // 2):
            q = graph.transpose(project(query[:, c : c + 1]), 0, 2, 1, 3)
            k = graph.transpose(project(key[:, c : c + 1]), 0, 2, 3, 1)
            scaled = graph.transpose(project(key[:, c : c + 1] * score_gains[0]), 0, 2, 3, 1)
            term = graph.node(
                "Mul", q, graph.node("Add", scaled, (score_gains[1] * for_query[c])[None])
            )
            term = graph.node(
                "Add", term, graph.node("Mul", k, (score_gains[2] * for_key[c].T)[None])
            )
            scores = graph.node("Add", scores, term) if scores else term
        assert scores
        shares = graph.node("Softmax", scores, axis=-1)
        y = graph.node("MatMul", shares, graph.transpose(project(value), 0, 2, 1, 3))
        y = graph.transpose(y, 0, 2, 1, 3)
        by_query = graph.transpose(graph.reshape(shares, -1, side, side), 1, 0, 2)
        placed = graph.node("MatMul", by_query, for_value.transpose(1, 2, 0))
        placed = graph.transpose(graph.reshape(placed, side, -1, HEADS, group), 1, 0, 2, 3)
        y = graph.node("Add", y, graph.node("Mul", placed, gains[..., 1]))
    y = graph.reshape(y, -1, side, side, width)
    return graph.transpose(y, *((0, 3, 1, 2) if along_rows else (0, 3, 2, 1)))
