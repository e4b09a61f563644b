"""Times one peer, in a process of its own, so that its spinning threads disturb nobody else.

    peer.py NAME THREADS SECONDS [MODEL INPUTS OUTPUTS]...

It saves each model's outputs and prints a line of JSON with its time, or with the reason that it has none.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
# The call to time, and a way to get its outputs afterwards.
Prepared = tuple[Callable[[], object], Callable[[], list[np.ndarray]]]


def prepare_onnxruntime(model: str, inputs: Arrays, threads: int) -> Prepared:
    import onnxruntime as ort

    ort.disable_telemetry_events()
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 3
    session = ort.InferenceSession(model, settings, providers=["CPUExecutionProvider"])
    outputs = session.run(None, inputs)
    binding = session.io_binding()
    for name, value in inputs.items():
        binding.bind_cpu_input(name, value)
    for port, value in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_output(port.name, "cpu", 0, value.dtype, value.shape, value.ctypes.data)
    return lambda: session.run_with_iobinding(binding), lambda: outputs


def prepare_openvino(model: str, inputs: Arrays, threads: int) -> Prepared:
    import openvino as ov

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    try:
        compiled = ov.Core().compile_model(model, "CPU", settings)
    except RuntimeError:
        # Its generator of elementwise kernels runs out of AVX2 registers on LTQ's chain.
        compiled = ov.Core().compile_model(model, "CPU", settings | {"SNIPPETS_MODE": "DISABLE"})
    request = compiled.create_infer_request()
    for name, value in inputs.items():
        request.set_tensor(name, ov.Tensor(value))
    return lambda: request.infer(share_outputs=True), lambda: [tensor.data for tensor in request.output_tensors]


def prepare_jax(model: str, inputs: Arrays, _threads: int) -> Prepared:
    """Traces the few ONNX operators that the seed kernels use. XLA takes its threads from the CPU affinity."""
    import jax
    import jax.numpy as jnp
    import onnx

    operators: dict[str, Callable[..., Any]] = {
        "Add": jnp.add,
        "Cast": lambda x, to: x.astype(onnx.helper.tensor_dtype_to_np_dtype(to)),
        "Clip": jnp.clip,
        "Div": jnp.divide,
        "Greater": jnp.greater,
        "MatMul": jnp.matmul,
        "Mul": jnp.multiply,
        "Reciprocal": jnp.reciprocal,
        "Reshape": lambda x, shape: x.reshape(shape.tolist()),
        "Round": jnp.round,
        "Sqrt": jnp.sqrt,
        "Sub": jnp.subtract,
        "Transpose": lambda x, perm: x.transpose(perm),
        "Where": jnp.where,
    }
    graph = onnx.load(model).graph

    @jax.jit
    def function(*arguments: Any) -> Any:
        values = {constant.name: onnx.numpy_helper.to_array(constant) for constant in graph.initializer}
        values.update(zip(inputs, arguments, strict=True))
        for node in graph.node:
            attributes = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
            values[node.output[0]] = operators[node.op_type](*(values[name] for name in node.input), **attributes)
        return values[graph.output[0].name]

    arguments = [jax.device_put(value) for value in inputs.values()]
    return lambda: function(*arguments).block_until_ready(), lambda: [np.asarray(function(*arguments))]


def median_us(call: Callable[[], object], seconds: float, minimum: int) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < minimum or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def measure(name: str, threads: int, seconds: float, model: str, inputs: str, outputs: str) -> float:
    prepare = {"onnxruntime": prepare_onnxruntime, "openvino": prepare_openvino, "jax": prepare_jax}[name]
    arrays = dict(np.load(inputs))
    call, results = prepare(model, arrays, threads)
    # The same warm-up and the same least number of calls as in `irc bench`.
    median_us(call, seconds / 4, 2)
    median = median_us(call, seconds, 5)
    np.savez(outputs, **{f"out{index}": value for index, value in enumerate(results())})
    return median


def peak_bytes() -> int:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


def main(name: str, threads: str, seconds: str, *files: str) -> None:
    for at in range(0, len(files), 3):
        model, inputs, outputs = files[at : at + 3]
        result: dict[str, object] = {"model": model}
        try:
            result["median_us"] = measure(name, int(threads), float(seconds), model, inputs, outputs)
            result["peak_bytes"] = peak_bytes()
        except Exception as failure:
            result["failure"] = f"{type(failure).__name__}: {failure}"
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
