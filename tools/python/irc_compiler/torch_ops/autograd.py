"""An operator's part in autograd. Its backward pass is another operator, which irc derives from its definition."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .._errors import Error
from .._operator import Operator

PLAIN_TENSORS = frozenset([torch.Tensor, torch.nn.Parameter])
SEQUENCES = (list, tuple)


@torch.library.custom_op("irc::_missing_gradient", mutates_args=())
def missing_gradient(
    reason: str, incoming: Sequence[torch.Tensor], shape: Sequence[int], dtype: torch.dtype
) -> torch.Tensor:
    """An operator, so that tracing a backward pass that nobody runs does not fail."""
    raise Error(reason)


@missing_gradient.register_fake
def _(reason: str, incoming: Sequence[torch.Tensor], shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return incoming[0].new_empty(shape, dtype=dtype)


def is_plain_training(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether autograd records a call on these plain tensors, and no mode or transform has to see it."""
    return (
        torch.is_grad_enabled()
        and torch._C._any_requires_grad(*tensors)
        and all(each.is_cpu for each in tensors)
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._len_torch_function_stack()
        and not torch._C._are_functorch_transforms_active()
    )


class Backward:
    """The operator `NAME.grad`."""

    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        #: Autograd names a node after its class, in graphs, profiles and errors.
        self.function: Any = type(operator.name.removesuffix(".grad"), (Differentiated,), {})
        self._positions = operator.core.overloads[0].attrs[-1][0]

    def __call__(self, call: "Call", tensors: Sequence[Any], incoming: list[Any], wanted: list[int]) -> Sequence[Any]:
        rest = iter(tensors)
        operands = [next(rest) if size is None else [next(rest) for _ in range(size)] for size in call.tuple_sizes]
        attrs = {**call.attrs, self._positions: wanted}
        are_plain = PLAIN_TENSORS.issuperset(map(type, (*tensors, *incoming)))
        if are_plain and not torch.is_grad_enabled() and not torch._C._len_torch_dispatch_stack():
            gradients: Sequence[Any] = self.operator.core.call([*operands, incoming], attrs)
            return gradients
        try:
            gradients = self.operator(*operands, incoming, **attrs)
        except Error as failure:
            gradients = [missing_gradient(str(failure), incoming, tensors[i].shape, tensors[i].dtype) for i in wanted]
        return gradients


class Call(NamedTuple):
    backward: Backward
    #: For each operand; None for a tensor.
    tuple_sizes: list[int | None]
    attrs: dict[str, Any]


class Differentiated(torch.autograd.Function):
    """Saves just the operands. The backward pass computes again what else it needs."""

    @staticmethod
    def forward(context: Any, run: Callable[[], Any], call: Call, *tensors: torch.Tensor) -> Any:
        result = run()
        results = tuple(result) if isinstance(result, SEQUENCES) else (result,)
        context.call = call
        context.are_floats = [each.is_floating_point() for each in results]
        context.save_for_backward(*tensors)
        return results if isinstance(result, SEQUENCES) else result

    @staticmethod
    def backward(context: Any, *incoming: torch.Tensor) -> Any:
        tensors = context.saved_tensors
        of_floats = [each for each, is_float in zip(incoming, context.are_floats, strict=True) if is_float]
        wanted = [i for i, is_needed in enumerate(context.needs_input_grad[2:]) if is_needed]
        gradients = dict(zip(wanted, context.call.backward(context.call, tensors, of_floats, wanted), strict=True))
        return None, None, *map(gradients.get, range(len(tensors)))


def differentiated(run: Callable[[], Any], backward: Backward, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    """What `run` gives, with `backward` recorded for it."""
    sizes = [len(each) if isinstance(each, SEQUENCES) else None for each in operands]
    tensors = [tensor for each in operands for tensor in (each if isinstance(each, SEQUENCES) else [each])]
    return backward.function.apply(run, Call(backward, sizes, attrs), *tensors)
