"""Models that are large, and small models that ask for too much. Text is a `str`, and ONNX is `bytes`."""

from collections.abc import Callable, Iterable

Model = str | bytes
VECTOR = "Tensor[(8), float32]"


def lines(template: str, count: int) -> str:
    """`template` for i from 1 to `count`, with h = i - 1."""
    return "".join(template.format(i=i, h=i - 1) + "\n" for i in range(1, count + 1))


def main(body: str, params: str = "") -> str:
    return f"def @main(%v0: {VECTOR}, {params}) {{\n{body}}}\n"


def chain(step: str, count: int, params: str = "") -> str:
    return main(lines("%v{i} = " + step + ";", count) + f"%v{count}", params)


def levels(first: str, step: str, count: int) -> str:
    """The operators f0 to f`count`, each of which calls the one before."""
    head = "(%x: Tensor[S, T], n: int = 1) -> Tensor[S, T]"
    return f"op f0{head} {{ {first} }}\n" + lines("op f{i}" + head + " {{ " + step + " }}", count)


def message(*fields: tuple[int, int | str | bytes]) -> bytes:
    """A protobuf message with these numbered fields."""

    def varint(value: int) -> bytes:
        return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)

    parts = []
    for number, value in fields:
        data = value.encode() if isinstance(value, str) else value
        parts.append(
            varint(number << 3) + varint(data)
            if isinstance(data, int)
            else varint(number << 3 | 2) + varint(len(data)) + data
        )
    return b"".join(parts)


def node(kind: str, inputs: Iterable[str], output: str, **attributes: int | bytes) -> bytes:
    """An attribute is an integer or a graph."""
    values = (message((1, name), (3 if isinstance(value, int) else 6, value)) for name, value in attributes.items())
    return message(*((1, name) for name in inputs), (2, output), (4, kind), *((5, value) for value in values))


def integers(name: str, values: int | list[int]) -> bytes:
    if isinstance(values, int):
        return message((2, 7), (8, name), (7, values))
    return message((1, len(values)), (2, 7), (8, name), *((7, value) for value in values))


def graph(
    nodes: Iterable[bytes], outputs: list[str], weights: Iterable[bytes] = (), inputs: Iterable[str] = ("v0",)
) -> bytes:
    vector = message((1, message((1, 1), (2, message((1, message((1, 8))))))))
    return message(
        *((1, each) for each in nodes),
        *((5, each) for each in weights),
        *((11, message((1, name), (2, vector))) for name in inputs),
        *((12, message((1, name))) for name in outputs),
    )


def model(main_graph: bytes, *functions: bytes) -> bytes:
    return message((1, 8), (8, message((2, 17))), (7, main_graph), *((25, each) for each in functions))


def onnx_chain(count: int) -> bytes:
    nodes = (node("Add", [f"v{i}", f"w{i}"], f"v{i + 1}") for i in range(count))
    weights = (message((1, 8), (2, 1), (8, f"w{i}"), (9, bytes(32))) for i in range(count))
    return model(graph(nodes, [f"v{count}"], weights))


def onnx_calls(count: int) -> bytes:
    """Calls of one function, each with an attribute of its own."""
    function = message((1, "F"), (4, "x"), (5, "y"), (6, "n"), (7, node("Relu", ["x"], "y")))
    return model(graph((node("F", [f"v{i}"], f"v{i + 1}", n=i) for i in range(count)), [f"v{count}"]), function)


def onnx_loop(trips: int, start: bytes, step: bytes) -> bytes:
    """`start` makes s0, and `step` makes t from s."""
    body = graph([step], ["c", "t"], inputs=["i", "c", "s"])
    return model(graph([start, node("Loop", ["n", "", "s0"], "y", body=body)], ["y"], [integers("n", trips)]))


def onnx_ranges(count: int) -> bytes:
    weights = [integers("from", 0), integers("to", 10**7), integers("step", 1)]
    return model(graph((node("Range", ["from", "to", "step"], f"y{i}") for i in range(count)), ["y0"], weights))


def onnx_product_as_shape(size: int) -> bytes:
    nodes = [
        node("Expand", ["one", "square"], "a"),
        node("MatMul", ["a", "a"], "b"),
        node("ReduceMax", ["b"], "c", keepdims=0),
        node("Range", ["one", "c", "one"], "y"),
    ]
    return model(graph(nodes, ["y"], [integers("one", 1), integers("square", [size, size])]))


SAME = "(%x: Tensor[S, T]) -> Tensor[S, T]"

# Each kind of large model, and a size that is already large for it.
LARGE: dict[str, tuple[int, Callable[[int], Model]]] = {
    "chain": (20_000, lambda n: chain("nn.relu(%v{h}) + {i}f", n)),
    "wide": (20_000, lambda n: main(lines("%v{i} = %v0 * {i}f;", n) + f"concatenate(({lines('%v{i},', n)}))")),
    "fields": (10_000, lambda n: chain("%v{h} + %t.{h}", n, f"%t: ({(VECTOR + ', ') * n})")),
    "parameters": (20_000, lambda n: chain("%v{h} + %p{i}", n, lines("%p{i}: " + VECTOR + ",", n))),
    "untyped parameters": (20_000, lambda n: chain("nn.bias_add(%v{h}, %p{i}, axis=0)", n, lines("%p{i},", n))),
    "functions": (10_000, lambda n: lines("def @f{i}(%x) {{ %x * {i}f }}", n) + chain("@f{i}(%v{h})", n)),
    "definitions": (
        2_000,
        lambda n: lines("op f{i}" + SAME + " {{ compute [i...] {{ exp(%x[i...]) * {i} }} }}", n)
        + chain("f{i}(%v{h})", n),
    ),
    "calls of a definition": (
        5_000,
        lambda n: levels("%x * n", "exp(f{h}(%x, n=n))", 2) + chain("f2(%v{h}, n={i})", n),
    ),
    "named extents": (
        10_000,
        lambda n: f"def @f({lines('%p{i}: Tensor[(N{i}), float32],', n)}) {{ %p1 }}" + main(f"@f({'%v0, ' * n})"),
    ),
    "statements in a definition": (
        10_000,
        lambda n: f"op f{SAME} {{ compute [i...] {{ {lines('let a{i} = %x[i...];', n)} a1 }} }}" + main("f(%v0)"),
    ),
    "ONNX chain": (20_000, onnx_chain),
    "ONNX functions": (5_000, onnx_calls),
}

DOUBLING = "f{h}(f{h}(%x))"
DISTINCT = "f{h}(f{h}(%x, n=2 * n), n=2 * n + 1)"
DISTINCT_COMPUTES = "compute [i...] {{ f{h}(%x[i...], n=2 * n) + f{h}(%x[i...], n=2 * n + 1) }}"
TUPLE_OF_65536 = "%t0 = (%v0, %v0);\n" + lines("%t{i} = (%t{h}, %t{h});", 15)
FILLED = "const(1, Tensor[(50000000, 1), float32])"

# What the refusal says, and the model.
EXCESSIVE: dict[str, tuple[str, Callable[[], Model]]] = {
    "nesting": ("200 levels", lambda: main("exp(" * 10**5 + "%v0" + ")" * 10**5)),
    "rank": ("limit of 32", lambda: main(f"reshape(%v0, newshape=[{'1, ' * 10**5}8])")),
    "tensor size": ("limit of 70368744177664", lambda: chain("tile(%v{h}, reps=[1000])", 10)),
    "attributes": ("limit of 1024", lambda: main(f"exp(%v0, {lines('a{i}=1,', 10**5)})")),
    "operands of a definition": ("limit of 1024", lambda: f"op f({lines('%x{i}: T{i},', 10**5)}) -> T1 {{ %x1 }}"),
    "overloads": ("limit of 256", lambda: lines("op f(%x: Tensor[({i}), T]) -> T {{ sum(%x) }}", 10**4)),
    "deep expansion": ("limit of 128", lambda: levels("%x", "f{h}(%x)", 1000) + main("f1000(%v0)")),
    "doubling expansion": ("limit of 200000", lambda: levels("-%x", DOUBLING, 60) + main("f60(%v0)")),
    "doubling with distinct attributes": (
        "more ways than the limit",
        lambda: levels("%x * n", DISTINCT, 50) + main("f50(%v0)"),
    ),
    "doubling computes": ("than the limit", lambda: levels("%x * n", DISTINCT_COMPUTES, 50) + main("f50(%v0)")),
    "doubling of a long name": (
        "limit of 200000",
        lambda: levels(f"%{'a' * 10**5} = -%x; %x", DOUBLING, 15) + main("f15(%v0)"),
    ),
    "many large expansions": ("limit of 2097152", lambda: levels("-%x", DOUBLING, 17) + chain("f17(%v{h})", 1000)),
    "many calls of a large expansion": (
        "limit of 2097152",
        lambda: levels("-%x", DOUBLING, 17) + "def @g(%x) { f17(%x) }\n" + chain("@g(%v{h})", 1000),
    ),
    "doubling calls": (
        "limit of 2097152",
        lambda: "def @f0(%x) { -%x }\n" + lines("def @f{i}(%x) {{ @f{h}(@f{h}(%x)) }}", 60) + main("@f60(%v0)"),
    ),
    "doubling tuple": ("limit of 200000", lambda: chain("(%v{h}, %v{h})", 60)),
    "many large tuples": ("limit of 2097152", lambda: main(TUPLE_OF_65536 + lines("%u{i} = (%t15,);", 1000) + "%v0")),
    "large tuples in many functions": (
        "limit of 2097152",
        lambda: "".join(main(TUPLE_OF_65536 + "%t15").replace("@main", f"@f{i}") for i in range(1000)),
    ),
    "many large constants": ("limit of 536870912", lambda: chain("%v{h} + " + FILLED, 1000)),
    "a large constant in many calls": (
        "limit of 536870912",
        lambda: f"op f{SAME} {{ %x + sum({FILLED}) }}\n" + chain("f(%v{h})", 1000),
    ),
    "ONNX endless unrolling": (
        "1000000 nodes",
        lambda: onnx_loop(2**62, node("SequenceEmpty", [], "s0"), node("Identity", ["s"], "t")),
    ),
    "ONNX growing sequence": (
        "limit of 2097152",
        lambda: onnx_loop(10**5, node("SequenceEmpty", [], "s0"), node("SequenceInsert", ["s", "v0"], "t")),
    ),
    "ONNX many ranges": ("limit of 536870912", lambda: onnx_ranges(1000)),
    "ONNX costly shape": ("operations", lambda: onnx_product_as_shape(4096)),
}
