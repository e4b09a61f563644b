"""The keyword arguments of `compile`, `load` and a module's methods, as the C++ API takes them."""

import operator
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from . import _core
from ._errors import error

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path]
MOST_THREADS = 256


class TargetOptions(TypedDict, total=False):
    threads: int | None
    cpu: str | Sequence[str] | None
    target: str | None
    precision: Literal["f32", "bf16"]
    cache_dir: Path | None
    entry: str | None


class Options(TargetOptions, total=False):
    params: Paths | Mapping[str, Any] | None
    libs: Paths | None
    plugins: Paths | None
    shapes: Mapping[str, Sequence[int] | int | range | str] | None
    state: Mapping[str, str] | None


def require_known(given: Mapping[str, object], known: type) -> None:
    for name in given:
        if name not in known.__annotations__:
            raise error(f"unknown option '{name}'", "the options are " + ", ".join(known.__annotations__))


def paths_of(value: Paths | None, option: str) -> list[str]:
    paths = [] if value is None else value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise error(f"{option} takes a path or a list of paths, not {value!r}")
    return [os.fspath(path) for path in paths]


def target_options(given: TargetOptions) -> _core.Options:
    options = _core.Options()
    threads, precision = given.get("threads"), given.get("precision") or "f32"
    if threads is not None and threads not in range(1, MOST_THREADS + 1):
        raise error(f"threads must be from 1 to {MOST_THREADS}, not {threads!r}")
    if precision not in ("f32", "bf16"):
        raise error(f"precision must be 'f32' or 'bf16', not {precision!r}")
    options.threads = int(threads or 0)
    options.bfloat16 = precision == "bf16"
    cpu = given.get("cpu") or ""
    options.cpu = cpu if isinstance(cpu, str) else ",".join(cpu)
    options.target = given.get("target") or ""
    options.entry = given.get("entry") or ""
    options.cache_dir = os.fspath(given.get("cache_dir") or "")
    return options


def load_options(given: Options) -> _core.LoadOptions:
    how = _core.LoadOptions()
    how.state = dict(given.get("state") or {})
    params = given.get("params")
    if isinstance(params, Mapping):
        for name, value in params.items():
            how.set_constant(name, value)
    else:
        for path in paths_of(params, "params"):
            how.add_file(path)
    for name, shape in (given.get("shapes") or {}).items():
        try:
            _add_shape(how, name, shape)
        except (TypeError, ValueError):
            raise error(
                f"the shape of '{name}' is given as {shape!r}",
                "give an input's extents as (1, 3, 224, 224), and a named extent as 128, range(1, 513) or '1..512'",
            ) from None
    return how


def _add_shape(how: _core.LoadOptions, name: str, shape: Any) -> None:
    if isinstance(shape, str):
        ends = [int(number) for number in re.split(r"\.\.|x", shape)]
        shape = range(ends[0], ends[-1] + 1) if ".." in shape else ends
    if isinstance(shape, range):
        if shape.step != 1 or not 0 <= shape.start < shape.stop <= _core.Extent.LARGEST:
            raise ValueError
        how.set_extent(name, _core.Extent.named(name, shape.start, shape.stop - 1))
        return
    extents = [operator.index(extent) for extent in (shape if isinstance(shape, Sequence) else [shape])]
    if min(extents, default=0) < 0:
        raise ValueError
    how.set_shape(name, extents)
