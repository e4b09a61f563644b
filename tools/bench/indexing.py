"""Scatters, selections and sorts. Both sides read one file."""

from functools import partial

import numpy as np
from cases import Graph, Recipes, dims


def scatter_rows(g: Graph, rows: int, width: int, updates: int) -> None:
    places = g.random.permutation(rows)[:updates, None]
    g.op("ScatterND", g.input(rows, width), g.given(places), g.input(updates, width))


def scatter_elements(g: Graph, rows: int, width: int, updates: int) -> None:
    places = np.stack([g.random.permutation(width)[:updates] for _ in range(rows)])
    g.op("ScatterElements", g.input(rows, width), g.given(places), g.input(rows, updates), axis=1)


def sum_over_edges(g: Graph, nodes: int, width: int, edges: int) -> None:
    targets = g.op("Expand", g.given(g.random.integers(0, nodes, (edges, 1))), [edges, width])
    g.op("ScatterElements", np.zeros((nodes, width), "float32"), targets, g.input(edges, width), reduction="add")


def assign_slice(g: Graph, *shape: int) -> None:
    """`x[..., :2] = y`, as PyTorch's exporter writes it."""
    part = (*shape[:-1], 2)
    g.op("ScatterND", g.input(*shape), np.stack(np.indices(part), -1), g.input(*part))


def top(g: Graph, shape: tuple[int, ...], k: int, axis: int = -1, dtype: str = "float32") -> None:
    g.op("TopK", g.input(*shape, dtype=dtype), [k], axis=axis, outputs=2)


def recipes() -> Recipes:
    found: Recipes = {
        "assign 12000 rows of 50000x64": lambda g: scatter_rows(g, 50_000, 64, 12_000),
        "assign 16384 in each row of 32x65536": lambda g: scatter_elements(g, 32, 65_536, 16_384),
        "assign 50 in each row of 64x1000": lambda g: scatter_elements(g, 64, 1000, 50),
        "add 100000 rows to 10000x64": lambda g: sum_over_edges(g, 10_000, 64, 100_000),
        "add 10556 rows to 2708x16": lambda g: sum_over_edges(g, 2708, 16, 10_556),
        "assign a slice of 3x80x80x85": lambda g: assign_slice(g, 3, 80, 80, 85),
    }
    selections = [((512, 8), 2), ((2048, 64), 8), ((8192, 208), 6), ((1, 1000), 5), ((1, 151_936), 50)]
    selections += [((4, 25_200), 300), ((1, 1_000_000), 1000), ((1024, 1024), 20)]
    for shape, k in selections:
        found[f"top {k} of {dims(*shape)}"] = partial(top, shape=shape, k=k)
    found["top 10 of 1000x512 along axis 0"] = partial(top, shape=(1000, 512), k=10, axis=0)
    for shape in [(4096, 32), (1024, 200), (64, 4096), (1, 50_000), (1, 1_000_000)]:
        found[f"sort {dims(*shape)}"] = partial(top, shape=shape, k=shape[-1])
    for dtype in ["float64", "int64"]:
        found[f"sort 200000 {dtype}"] = partial(top, shape=(200_000,), k=200_000, dtype=dtype)
    return found
