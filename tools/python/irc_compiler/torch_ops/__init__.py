"""irc's operators as operators of `torch.ops.irc`."""

from .operator import TorchOperator, call_of

__all__ = ["TorchOperator", "call_of"]
