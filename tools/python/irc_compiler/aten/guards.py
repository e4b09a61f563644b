"""What tracing has assumed about open sizes, as requirements that each call checks."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree as pytree
from torch.utils._sympy.printers import PythonPrinter

from .._core import Extent, Location
from .._errors import warn
from .sizes import Number, Runtime, Sizes, Whole, exactly
from .values import Tensor
from .walker import Walker

_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.USub: "neg",
}
_FUNCTIONS = {"max": "sym_max", "min": "sym_min", "float": "sym_float"}


class NoFormula(Exception):
    """A guard is more than arithmetic on extents."""


def with_guards(output: Tensor | Number, program: ExportedProgram, walker: Walker) -> Tensor | Number:
    """`output`, in a model that refuses the sizes which `program.module()` refuses."""
    nodes = zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
    examples = [node.meta.get("val") for spec, node in nodes if spec.kind == InputKind.USER_INPUT]
    names = {**_inputs(program, examples, walker.sizes), **walker.sizes.by_symbol()}
    guards = [*_guards(program), *_derived_axes(examples, walker.sizes, names)]
    walker.builder.set_location(Location.named("the exported program"))
    for guard in dict.fromkeys(guards):
        test = ast.parse(guard, mode="eval").body
        text = re.sub(r"L\['(\w+)'\]", r"\1", ast.unparse(test)).replace(".size()", ".shape")
        try:
            violation = _Reader(names).violation(test)
        except NoFormula:
            warn(f"the program was traced for sizes with {text}, which irc cannot check")
            continue
        if isinstance(violation, Extent):
            value = output.value if isinstance(output, Tensor) else walker.sizes.tensor(output)
            value = walker.builder.call("torch.assuming", [value], {"violation": violation, "guard": text})
            output = Tensor(value, output.example) if isinstance(output, Tensor) else Runtime(value)
    return output


def _guards(program: ExportedProgram) -> Iterator[str]:
    """As Python expressions of the inputs or of size symbols."""
    yield from program._guards_code
    for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten._assert_scalar.default):
        truth = node.all_input_nodes[0].meta.get("val") if node.all_input_nodes else None
        if isinstance(truth, torch.SymBool) and not free_unbacked_symbols(truth):
            yield PythonPrinter().doprint(truth.node.expr)


def _derived_axes(examples: Sequence[Any], sizes: Sizes, names: dict[str, Any]) -> Iterator[str]:
    """The guards of axes such as `2 * dim + 1`. They, and symbols that no axis has alone, join `names`."""
    for size in [size for example in examples if torch.is_tensor(example) for size in example.shape]:
        if isinstance(size, int) or size.node.expr.is_Atom or not isinstance(extent := sizes.known(size), Extent):
            continue
        offset, multiple = size.node.expr.as_coeff_Add()
        factor, symbol = multiple.as_coeff_Mul()
        if symbol.is_Symbol:
            names.setdefault(str(symbol), (extent - int(offset)) // int(factor))
        if str(extent).isidentifier():
            names[str(extent)] = extent
            yield f"{extent} == {PythonPrinter().doprint(size.node.expr)}"


def _inputs(program: ExportedProgram, examples: Sequence[Any], sizes: Sizes) -> dict[str, Any]:
    """Each input's shape or extent, under every spelling that a guard may have for it."""
    args, kwargs = pytree.tree_unflatten(range(len(examples)), program.call_spec.in_spec)
    signature = program.module_call_graph[0].signature
    named = {**dict(zip(signature.forward_arg_names or (), args, strict=False)), **kwargs}
    spellings = {"flat_args": list(range(len(examples))), "args": args, **named}
    found = {}
    for path, place in pytree.tree_leaves_with_path(spellings):
        example = examples[place]
        value = [sizes.known(size) for size in example.shape] if torch.is_tensor(example) else sizes.known(example)
        source = f"L{pytree.keystr(path)}"
        # The entries of `*xs` are the arguments `xs_0` and so on.
        found[re.sub(r"^L\['(\w+)_(\d+)'\]", r"L['\1'][\2]", source)] = found[source] = value
    return found


def _negated(violated: Whole) -> Whole:
    return Extent.maximum(1 - violated, 0)


def _compared(relation: ast.cmpop, difference: Whole) -> Whole:
    match relation:
        case ast.Eq():
            return Extent.maximum(difference, -difference)
        case ast.NotEq():
            return _negated(Extent.maximum(difference, -difference))
        case ast.LtE() | ast.Lt():
            return Extent.maximum(difference + int(isinstance(relation, ast.Lt)), 0)
        case ast.GtE() | ast.Gt():
            return Extent.maximum(int(isinstance(relation, ast.Gt)) - difference, 0)
    raise NoFormula


class _Reader:
    """A guard's violation is an extent that is 0 where it holds, and positive elsewhere."""

    def __init__(self, names: Mapping[str, Any]) -> None:
        self._names = names

    def violation(self, test: ast.expr) -> Whole:
        match test:
            case ast.Constant(bool(truth)):
                return int(not truth)
            case ast.UnaryOp(ast.Not(), operand):
                return _negated(self.violation(operand))
            case ast.BoolOp(joint, operands):
                return self._whole(
                    exactly("sym_max" if isinstance(joint, ast.And) else "sym_min", *map(self.violation, operands))
                )
            case ast.Compare(left, [relation], [right]):
                return _compared(relation, self._whole(self._number(left)) - self._whole(self._number(right)))
        raise NoFormula

    @staticmethod
    def _whole(number: Number | None) -> Whole:
        if not isinstance(number, Whole):
            raise NoFormula
        return number

    def _number(self, formula: ast.expr) -> Number:
        number: Number | None = self._names.get(ast.unparse(formula))
        match formula:
            case ast.Constant(int(value) | float(value)):
                number = value
            case ast.Subscript(ast.Call(ast.Attribute(tensor, "size")), ast.Constant(int(axis))):
                shape = self._names.get(ast.unparse(tensor))
                number = shape[axis] if shape else None
            case ast.BinOp(left, operator, right):
                number = exactly(_OPERATORS.get(type(operator), ""), self._number(left), self._number(right))
            case ast.UnaryOp(sign, operand):
                number = exactly(_OPERATORS.get(type(sign), ""), self._number(operand))
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), operands):
                number = exactly(_FUNCTIONS.get(name, name), *map(self._number, operands))
        if number is None or isinstance(number, Runtime):
            raise NoFormula
        return number
