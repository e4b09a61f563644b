"""Times torch.compile(backend="irc") beside eager PyTorch and Inductor with freezing, and checks its answers.

    PYTHONPATH=build/python python tools/bench/torch_models.py [--only REGEX]

Needs torch, torchvision, timm and transformers. Each model has random weights and a process of its own. Without --only,
the table in docs/performance.md is rewritten.
"""

import argparse
import multiprocessing
import re
import statistics
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import report
import torch

THREADS = 2
TOLERANCE = 1e-4
SMALL_DECODER = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 6, "num_attention_heads": 9}
TORCHVISION = [
    *("alexnet", "convnext_tiny", "densenet121", "efficientnet_b0", "googlenet", "mnasnet1_0", "mobilenet_v2"),
    *("mobilenet_v3_large", "regnet_y_800mf", "resnet18", "resnet50", "shufflenet_v2_x1_0", "squeezenet1_1"),
    *("swin_t", "vgg11", "vit_b_32"),
]
TIMM = ["deit_tiny_patch16_224", "ghostnet_100", "mixer_s32_224", "mobilevit_xs", "poolformer_s12", "resnext26ts"]
# The class, and how its configuration differs from the default.
TRANSFORMERS: dict[str, tuple[str, dict[str, Any]]] = {
    "albert": ("AlbertModel", {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12}),
    "bert": ("BertModel", {}),
    "clip_text": ("CLIPTextModel", {"max_position_embeddings": 128}),
    "distilbert": ("DistilBertModel", {}),
    "electra": ("ElectraModel", {}),
    "gpt2": ("GPT2Model", {"n_layer": 6, "use_cache": False}),
    "llama": ("LlamaModel", {**SMALL_DECODER, "num_key_value_heads": 3, "use_cache": False}),
    "mpnet": ("MPNetModel", {"num_hidden_layers": 6}),
    "roberta": ("RobertaModel", {"num_hidden_layers": 6, "hidden_size": 384, "intermediate_size": 1536}),
    "t5_encoder": ("T5EncoderModel", {}),
}
NAMES = [*TORCHVISION, *TIMM, *TRANSFORMERS]


@dataclass
class Result:
    name: str
    milliseconds: dict[str, float]
    error: float
    first_call_seconds: float

    @property
    def speed_up(self) -> float:
        return min(self.milliseconds["eager"], self.milliseconds["inductor"]) / self.milliseconds["irc"]


def build(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    torch.manual_seed(0)
    if name in TRANSFORMERS:
        import transformers

        kind = getattr(transformers, TRANSFORMERS[name][0])
        return kind(kind.config_class(**TRANSFORMERS[name][1])).eval(), torch.randint(3, 1000, (1, 128))
    if name in TIMM:
        import timm

        model = timm.create_model(name)
    else:
        import torchvision

        model = torchvision.models.get_model(name, **({"init_weights": True} if name == "googlenet" else {}))
    # A head or a residual branch that starts at zero would hide wrong answers.
    for parameter in model.parameters():
        if parameter.abs().max() < 1e-4:
            torch.nn.init.normal_(parameter, std=0.05)
    # With the initial statistics, values would fade or explode from layer to layer.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    model(torch.randn(2, 3, 224, 224))
    return model.eval(), torch.randn(1, 3, 224, 224)


def first_tensor(output: Any) -> torch.Tensor:
    return output if isinstance(output, torch.Tensor) else output[0]


def median_milliseconds(
    calls: dict[str, Callable[[], Any]], rounds: int = 3, seconds: float = 0.25
) -> dict[str, float]:
    """The contenders take turns, so that a change in the machine's speed meets them all."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            call()
            end = time.perf_counter() + seconds
            while (start := time.perf_counter()) < end:
                call()
                times[name].append(1e3 * (time.perf_counter() - start))
    return {name: statistics.median(each) for name, each in times.items()}


@torch.no_grad()
def measure(name: str) -> Result:
    import irc_compiler

    torch.set_num_threads(THREADS)
    model, x = build(name)
    want = first_tensor(model(x))
    ours = torch.compile(model, backend="irc", fullgraph=True)
    with warnings.catch_warnings(action="error", category=irc_compiler.Note):  # Nothing may be left to PyTorch.
        start = time.perf_counter()
        got = first_tensor(ours(x))
        first_call = time.perf_counter() - start
    with torch._inductor.config.patch(freezing=True):
        theirs = torch.compile(model)
        theirs(x)
        times = median_milliseconds({"irc": lambda: ours(x), "eager": lambda: model(x), "inductor": lambda: theirs(x)})
    return Result(name, times, float((got - want).norm() / want.norm()), first_call)


def table(results: list[Result]) -> str:
    rows = [
        [each.name, *map(report.number, each.milliseconds.values()), f"{each.speed_up:.2f}x"]
        + [f"{each.error:.0e}" if each.error <= TOLERANCE else "wrong", f"{each.first_call_seconds:.1f}"]
        for each in results
    ]
    mean = statistics.geometric_mean(each.speed_up for each in results)
    return (
        f"Median milliseconds a call, threads: {THREADS}, torch {torch.__version__}. The geometric mean of the "
        f"{len(results)} speed-ups is {mean:.2f}x.\n\n"
    ) + report.table(["model", "irc", "eager", "Inductor", "speed-up", "error", "first call, s"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", metavar="REGEX", help="runs only the models whose name matches")
    only = parser.parse_args().only
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        text = table(list(pool.map(measure, [name for name in NAMES if re.search(only or "", name)])))
    print(text)
    if not only:
        report.publish("torch", text)


if __name__ == "__main__":
    main()
