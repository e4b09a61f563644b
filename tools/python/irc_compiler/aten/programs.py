"""What `torch.export` gives, before or after its decompositions."""

from itertools import compress
from typing import Any

from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.utils import _pytree as pytree

from .. import _core
from .._errors import error, warn
from .graphs import module_of, walk
from .guards import with_guards
from .mutation import functional_forms
from .sizes import Number
from .values import Tensor, first_line
from .walker import Walker

_CHANGES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


def import_program(program: ExportedProgram, compiler: _core.Compiler) -> _core.Module:
    """Parameters and buffers become constants, but for those that the program changes, which become state."""
    replaced = functional_forms(program.graph_module)
    if replaced is None:
        # Tracing again takes longer than all the rest.
        program, replaced = _functional(program), {}
    signature = program.graph_signature
    for name in signature.user_inputs_to_mutate.values():
        warn(f"the program changes its input '{name}', which irc leaves as it is; return it to get its new value")
    held = {**program.state_dict, **program.constants}
    changed = _changed_tensors(program, held)
    constants: dict[str, Any] = {}
    for spec in signature.input_specs:
        if spec.kind != InputKind.USER_INPUT and spec.target not in changed:
            constants[spec.arg.name] = held.get(spec.target)
        elif isinstance(spec.arg, ConstantArgument):
            constants[spec.arg.name] = spec.arg.value

    placeholders = {spec.target: spec.arg.name for spec in signature.input_specs}
    how = _core.LoadOptions()
    how.state = feeds = {placeholders[name]: f"{placeholders[name]}_next" for name in changed}
    walker = Walker(compiler, _output_names(program, list(feeds.values())), program.range_constraints, replaced)
    outputs = list(zip(signature.output_specs, walk(walker, program.graph_module, constants), strict=True))
    kept = [
        value for spec, value in outputs if spec.kind == OutputKind.USER_OUTPUT and isinstance(value, Tensor | Number)
    ]
    if not kept:
        raise error("the program gives no tensor")
    kept[0] = with_guards(kept[0], program, walker)
    kept += [value for spec, value in outputs if spec.kind in _CHANGES]
    return compiler.bind(module_of(walker, compiler, kept), how)


def _functional(program: ExportedProgram) -> ExportedProgram:
    try:
        return program.run_decompositions({})
    except Exception as failure:
        raise error(
            f"PyTorch cannot take the in-place operators out of this program: {first_line(failure)}",
            "a tensor that it changes must be reached as a buffer or an input; try torch.export.export(strict=True)",
        ) from failure


def _changed_tensors(program: ExportedProgram, held: dict[str, Any]) -> list[str]:
    """The buffers and parameters that it changes, in the order of its outputs."""
    changed = [spec.target for spec in program.graph_signature.output_specs if spec.kind in _CHANGES]
    for name in changed:
        if held[name].any():
            raise error(
                f"the program changes '{name}', which does not start as zeros, as a session's state does",
                "call eval() on the model before exporting it, or make that tensor an input and an output",
            )
    if changed:
        warn(f"the program changes '{changed[0]}', so that is state: call the model through its session()")
    return changed


def _output_names(program: ExportedProgram, state: list[str]) -> list[str] | None:
    """The keys, where the model gives a dict or something like it, and then `state`."""
    specs = [spec.arg for spec in program.graph_signature.output_specs if spec.kind == OutputKind.USER_OUTPUT]
    kept = [not isinstance(spec, ConstantArgument) or isinstance(spec.value, bool | int | float) for spec in specs]
    try:
        paths = pytree.tree_flatten_with_path(pytree.tree_unflatten(specs, program.call_spec.out_spec))[0]
    except (TypeError, ValueError, AttributeError):  # A class may refuse what is no tensor, or have no keys.
        paths = []
    keys = [".".join(pytree.keystr((key,)).strip("[]'.") for key in path) for path, _ in paths]
    names = list(compress(keys, kept))
    if (
        len(keys) == len(specs)
        and len(set(names)) == len(names)
        and all(name and not name[0].isdigit() for name in names)
    ):
        return names + state
    return [f"output{place}" for place in range(sum(kept))] + state if state else None
