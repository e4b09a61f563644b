"""An operator's part in autograd. Its forward pass runs; asking for its gradient is an error, and never a zero."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._errors import error


@torch.library.custom_op("irc::_missing_gradient", mutates_args=())
def missing_gradient(
    name: str, incoming: Sequence[torch.Tensor], shape: Sequence[int], dtype: torch.dtype
) -> torch.Tensor:
    """An operator, so that tracing a backward pass that nobody runs does not fail."""
    raise error(f"{name} has no gradient", "call it under torch.no_grad(), or detach its operands")


@missing_gradient.register_fake
def _(name: str, incoming: Sequence[torch.Tensor], shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return incoming[0].new_empty(shape, dtype=dtype)


class WithoutGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, name: str, run: Callable[[], Any], *tensors: torch.Tensor) -> Any:
        context.operator = name
        context.operands = [(tensor.shape, tensor.dtype) for tensor in tensors]
        result = run()
        return tuple(result) if isinstance(result, list) else result

    @staticmethod
    def backward(context: Any, *incoming: torch.Tensor) -> Any:
        wanted = zip(context.operands, context.needs_input_grad[2:], strict=True)
        gradients = [missing_gradient(context.operator, incoming, *like) if needed else None for like, needed in wanted]
        return None, None, *gradients
