"""An operator as one node of an ONNX model, in the domain `irc`, which irc's reader binds by name."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import _core
from .._errors import error
from .shapes import fake_results


def _inputs(op: _core.Operator, operands: Sequence[Any]) -> list[torch.Tensor]:
    if not any(isinstance(operand, list | tuple) for operand in operands):
        return list(operands)
    if len(operands) > 1:
        raise error(f"{op.name} has a tuple among its operands, which an ONNX node cannot say")
    return list(operands[0])


def exported_node(op: _core.Operator, operands: Sequence[Any], attrs: dict[str, Any]) -> list[torch.Tensor]:
    """For the exporter that rests on torch.export."""
    results = fake_results(op, operands, attrs)
    return list(
        torch.onnx.ops.symbolic_multi_out(
            f"irc::{op.name}",
            _inputs(op, operands),
            attrs,
            dtypes=[result.dtype for result in results],
            shapes=[result.shape for result in results],
            version=1,
        )
    )


def traced_node(op: _core.Operator, operands: Sequence[Any], attrs: dict[str, Any], run: Callable[[], Any]) -> Any:
    """For the exporter that rests on TorchScript."""
    results: list[Any] = []

    def letter(value: Any) -> str:
        first = value[0] if isinstance(value, list | tuple) and value else value
        return "f" if isinstance(first, float) else "s" if isinstance(first, str) else "i"

    class Node(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, *inputs: torch.Tensor) -> Any:
            # The tracer takes only results that it has seen being made.
            results.append(torch.utils._pytree.tree_map(torch.clone, run()))
            return results[0]

        @staticmethod
        def symbolic(graph: Any, *inputs: Any) -> Any:
            count = len(results[0]) if isinstance(results[0], tuple) else 1
            named = {f"{name}_{letter(value)}": value for name, value in attrs.items()}
            return graph.op(f"irc::{op.name}", *inputs, outputs=count, **named)

    return Node.apply(*_inputs(op, operands))
