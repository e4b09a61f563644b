"""A part of a graph that irc runs, and the choice between packing its weights and passing them in.

Packed weights are faster, but each change costs a compile. The first few changes get one at once. After those, weights
are passed in, and the ones that stay the same are packed again when that has cost about as much as a compile would.
"""

import threading
import time
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from .. import _core, aten
from .._errors import warn
from .watch import Watch, checksum

PROMPT_REPACKS = 2


class Code:
    """The segment, compiled with the arguments at `packed` as constants."""

    def __init__(
        self, compiler: _core.Compiler, graph: torch.fx.GraphModule, arguments: Sequence[Any], packed: list[int]
    ) -> None:
        started = time.perf_counter()
        names = [node.name for node in graph.graph.find_nodes(op="placeholder")]
        self.packed = packed
        module = aten.import_graph(graph, compiler, {names[position]: arguments[position] for position in packed})
        self.model = compiler.compile(module, consume=True)
        positions = {name: position for position, name in enumerate(names)}
        self._passed = [positions[name] for name in self.model.input_names]
        self.model.prepare(*self._inputs(arguments))
        self._watch = Watch([arguments[position] for position in packed])
        self.compile_seconds = time.perf_counter() - started

    def _inputs(self, arguments: Sequence[Any]) -> list[Any]:
        return [arguments[position] for position in self._passed]

    def holds_for(self, arguments: Sequence[Any]) -> bool:
        return self._watch.is_unchanged([arguments[position] for position in self.packed])

    def run(self, arguments: Sequence[Any]) -> Sequence[torch.Tensor]:
        return self.model._run_for_torch(self._inputs(arguments))


class Weights:
    """One set of weights. PyTorch shares a graph among all the modules of one structure."""

    def __init__(self) -> None:
        self.code: Code | None = None
        self.checksums: list[int] = []
        # How long calls have run with unpacked weights since those checksums, in compiles, and how long they will.
        self.waited = 0.0
        self.patience = 1.0


class Segment:
    def __init__(self, compiler: _core.Compiler, graph: torch.fx.GraphModule, weights: list[int]) -> None:
        self._compiler = compiler
        self._graph = graph
        self._positions = weights
        self._sets: dict[int, Weights] = {}
        self._repacks = 0
        self._unpacked: Code | None = None
        self._is_refused = False
        self._compiling = threading.RLock()

    def run(self, *arguments: Any) -> Sequence[torch.Tensor]:
        weights = self._sets.get(id(arguments[self._positions[0]])) if self._positions else None
        code = weights.code if weights else None if self._positions else self._unpacked
        if code and len(code.packed) == len(self._positions) and code.holds_for(arguments):
            return code.run(arguments)
        if self._is_refused:
            return [result.contiguous() for result in self._graph(*arguments)]
        try:
            with self._compiling:
                weights = self._weights_of(arguments)
                code = self._code_for(weights, arguments)
        except _core.Error as failure:
            self._is_refused = True
            warn(f"irc leaves a part of the graph to PyTorch, since it cannot compile it:\n{failure}")
            return self.run(*arguments)
        started = time.perf_counter()
        results = code.run(arguments)
        weights.waited += (time.perf_counter() - started) / code.compile_seconds
        return results

    def _weights_of(self, arguments: Sequence[Any]) -> Weights:
        if not self._positions:
            return Weights()
        first = arguments[self._positions[0]]
        if id(first) not in self._sets:
            self._sets[id(first)] = Weights()
            weakref.finalize(first, _forget, weakref.ref(self), id(first))
        return self._sets[id(first)]

    def _code_for(self, weights: Weights, arguments: Sequence[Any]) -> Code:
        if weights.code and not weights.code.holds_for(arguments):
            weights.code, weights.waited = None, 0.0
            self._repacks += 1
            weights.patience *= 1 if self._repacks <= PROMPT_REPACKS else 2
        if self._positions and not weights.code and self._repacks <= PROMPT_REPACKS:
            weights.code = Code(self._compiler, self._graph, arguments, self._positions)
        elif weights.waited > weights.patience / 2:
            self._pack_what_has_stayed(weights, arguments)
        if weights.code:
            return weights.code
        self._unpacked = self._unpacked or Code(self._compiler, self._graph, arguments, [])
        return self._unpacked

    def _pack_what_has_stayed(self, weights: Weights, arguments: Sequence[Any]) -> None:
        checksums = [checksum(arguments[position]) for position in self._positions]
        triples = zip(self._positions, checksums, weights.checksums, strict=False)
        stayed = [position for position, now, before in triples if now == before]
        weights.checksums, weights.waited = checksums, 0.0
        if len(stayed) > (len(weights.code.packed) if weights.code else 0):
            weights.code = Code(self._compiler, self._graph, arguments, stayed)

    def forget(self, key: int) -> None:
        self._repacks += 1
        del self._sets[key]


def _forget(segment: weakref.ref[Segment], key: int) -> None:
    if alive := segment():
        alive.forget(key)
