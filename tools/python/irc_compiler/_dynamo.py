"""Functions that Dynamo records without looking inside. What they call is traced later, as one torch operator."""

from collections.abc import Sequence
from typing import Any

import torch

from ._definitions import builtin_operator
from ._operator import by_key


@torch.compiler.allow_in_graph
def call_by_key(key: str, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    return by_key(key).register_with_torch()(operands, dict(attrs))


@torch.compiler.allow_in_graph
def call_builtin(name: str, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    return call_by_key(builtin_operator(name).key, operands, attrs)
