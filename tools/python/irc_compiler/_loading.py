"""Reading and compiling models, in whichever form they come."""

import os
import sys
from typing import Any, Unpack, cast

from . import _core
from ._definitions import new_compiler
from ._errors import error
from ._module import Module
from ._options import Options, TargetOptions, load_options, require_known


def compile(model: Any, **options: Unpack[Options]) -> _core.Model:
    """Compiles a file of Relay text or ONNX, a `Module`, an `onnx.ModelProto` or a `torch.export.ExportedProgram`."""
    require_known(options, Options)
    if isinstance(model, Module) or _is_program(model):
        module = load(model, **options)
        return new_compiler(cast(Options, module.options)).compile(module.core, consume=True)
    if isinstance(model, str | os.PathLike):
        return new_compiler(options).compile_file(_path_of(model), load_options(options))
    return new_compiler(options).compile_onnx(_onnx_bytes(model), load_options(options))


def load(model: Any, **options: Unpack[Options]) -> Module:
    """Reads what `compile` takes."""
    require_known(options, Options)
    if isinstance(model, Module):
        options = cast(Options, {**model.options, **options})
        if options.get("libs") or options.get("plugins"):
            raise error("a module has its definitions already", "give libs and plugins to load or parse")
    compiler, how = new_compiler(options, with_aten=_is_program(model)), load_options(options)
    if isinstance(model, Module):
        core = compiler.bind(model.core, how)
    elif _is_program(model):
        from .aten import import_program

        core = compiler.bind(import_program(model, compiler), how)
    elif isinstance(model, str | os.PathLike):
        core = compiler.load(_path_of(model), how)
    else:
        core = compiler.parse_onnx(_onnx_bytes(model), how)
    return Module(core, _target_part(options))


def parse(text: str, **options: Unpack[Options]) -> Module:
    """Reads Relay text."""
    require_known(options, Options)
    if not isinstance(text, str):
        raise error(f"parse takes Relay text, not a {type(text).__name__}", "load reads a file")
    return Module(new_compiler(options).parse(text, load_options(options)), _target_part(options))


def _target_part(options: Options) -> TargetOptions:
    return cast(
        TargetOptions, {name: value for name, value in options.items() if name in TargetOptions.__annotations__}
    )


def _is_program(model: object) -> bool:
    export = sys.modules.get("torch.export")
    return export is not None and isinstance(model, export.ExportedProgram)


def _path_of(model: str | os.PathLike[str]) -> str:
    path = os.fspath(model)
    if "\0" in path or ("{" in path and not os.path.exists(path)):
        raise error("a string is taken as a path, and this one looks like text", "read text with parse(text)")
    return path


def _onnx_bytes(model: Any) -> bytes:
    if isinstance(model, bytes):
        return model
    model = getattr(model, "model_proto", model)  # Of what torch.onnx.export gives.
    if type(model).__name__ == "ModelProto":
        return cast(bytes, model.SerializeToString())
    is_torch_module = "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)
    raise error(
        f"a model is a path, a Module, an onnx.ModelProto or an ExportedProgram, not a {type(model).__name__}",
        'pass torch.export.export(model, inputs), or use torch.compile(model, backend="irc")'
        if is_torch_module
        else "",
    )
