"""The conversions that the extension leaves to Python: all but those of dense NumPy arrays and torch tensors."""

import sys
from typing import Any

import numpy as np

from ._core import Type
from ._errors import error

DTYPES = frozenset(
    ["bool", "bfloat16", "float16", "float32", "float64"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)


def dtype_name(dtype: Any) -> str:
    """Of NumPy's or torch's dtype."""
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def dense(value: Any, role: str, wanted: str | None) -> tuple[Any, str]:
    """`value` as a dense array or tensor, and its dtype. NumPy's bfloat16 comes as its bits.

    Python's numbers and lists have no dtype of their own, so they take the one that is `wanted`.
    """
    if isinstance(value, bool | int | float | list | tuple) and not isinstance(value, np.generic):
        return _numbers(value, role, wanted)
    if not is_torch(value):
        if not hasattr(value, "__array__") and hasattr(value, "__dlpack__"):
            value = np.from_dlpack(value)
        if not hasattr(value, "__array__"):
            raise error(f"{role} must be an array, a tensor or a number, but is a {type(value).__name__}")
        value = np.asarray(value)
    name = dtype_name(value.dtype)
    if name not in DTYPES:
        raise error(f"{role} has the dtype {name}, which irc lacks")
    if is_torch(value):
        return _dense_tensor(value, role), name
    array = np.array(value, dtype=value.dtype.newbyteorder("="), order="C")
    return array.view(np.uint16) if name == "bfloat16" else array, name


def _dense_tensor(tensor: Any, role: str) -> Any:
    import torch

    if tensor.device.type != "cpu" or tensor.layout != torch.strided or tensor.is_nested:
        raise error(f"{role} must be a strided tensor on the CPU, but is {tensor.layout} on {tensor.device}")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise error(f"{role} is a {type(tensor).__name__}, which has no data of its own")
    return tensor.detach().as_subclass(torch.Tensor).resolve_neg().contiguous()


def _numbers(value: Any, role: str, wanted: str | None) -> tuple[Any, str]:
    try:
        array = np.array(value)
    except (ValueError, TypeError, RuntimeError) as failure:
        raise error(f"{role} is no array: {failure}") from None
    if array.dtype.kind not in "biuf":
        raise error(f"{role} must hold numbers of at most 64 bits")
    wanted = wanted or ("float32" if array.dtype.kind == "f" else array.dtype.name)
    if wanted == "bfloat16":
        bits = array.astype(np.float32).view(np.uint32).astype(np.uint64)
        rounded = (bits + 0x7FFF + (bits >> np.uint64(16)) % 2).astype(np.uint64) >> np.uint64(16)  # Ties go to even.
        return np.where(np.isnan(array), 0x7FC0, rounded).astype(np.uint16), wanted
    with np.errstate(invalid="ignore", over="ignore"):
        converted = array.astype(wanted)
    if converted.dtype.kind != "f" and not np.array_equal(converted, array):
        raise error(f"{role} is given {value if array.ndim == 0 else 'a number'}, which {wanted} cannot hold")
    return converted, wanted


def scalar(number: float, dtype: str, operator: str) -> Any:
    array, _ = _numbers(number, f"an operand of {operator}", dtype)
    return as_bfloat16(array) if dtype == "bfloat16" else array


def type_of(operand: Any) -> Type:
    if isinstance(operand, list | tuple) and all(hasattr(field, "dtype") for field in operand):
        return Type.tuple([type_of(field) for field in operand])
    array, dtype = dense(operand, "an operand", None)
    return Type(dtype, array.shape)


def as_bfloat16(bits: Any) -> Any:
    try:
        import ml_dtypes
    except ImportError:
        raise error("the result is bfloat16, which NumPy lacks", "install ml_dtypes, or pass torch tensors") from None
    return bits.view(ml_dtypes.bfloat16)


def plain_attribute(value: Any, name: str) -> object:
    """A dtype, a NumPy number or an array, in Python's own types."""
    if isinstance(value, type) and issubclass(value, np.generic):
        value = np.dtype(value)
    if type(value).__name__ == "dtype" or isinstance(value, np.dtype):
        return dtype_name(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, range):
        return list(value)
    raise error(f"the attribute '{name}' must be a bool, a number of 64 bits, a string or a list, not {value!r}")
