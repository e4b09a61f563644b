"""What the nodes of a graph come to, and the refusal of one."""

from dataclasses import dataclass

import torch

from .. import _core

_DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64"
_DTYPE_NAMES = {getattr(torch, name): name for name in _DTYPES.split()}
COMPLEX_PORT = "a model cannot take or give a complex tensor; use torch.view_as_real"


class Refusal(Exception):
    """Why irc cannot take a node."""


class Undefined(Refusal):
    """No definition has the operator's name."""


@dataclass(frozen=True)
class Tensor:
    value: _core.Value
    """Of a complex tensor, the tuple of its parts."""
    example: torch.Tensor
    """What PyTorch knows of it: as a rule a fake tensor."""


def first_line(failure: Exception) -> str:
    return str(failure).strip().partition("\n")[0]


def dtype_name(dtype: torch.dtype) -> str:
    if dtype not in _DTYPE_NAMES:
        raise Refusal(f"irc has no dtype {str(dtype).removeprefix('torch.')}")
    return _DTYPE_NAMES[dtype]


def check_tensor(example: torch.Tensor) -> None:
    dtype_name(example.dtype.to_real())
    if example.device.type != "cpu":
        raise Refusal(f"a tensor is on the device {example.device}, and irc runs on the CPU")
    if example.layout != torch.strided or example.is_nested:
        raise Refusal("a tensor is sparse or nested")


def cast(builder: _core.Builder, value: _core.Value, dtype: str) -> _core.Value:
    return value if builder.type(value).dtype == dtype else builder.call("cast", [value], {"dtype": dtype})
