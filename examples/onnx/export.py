"""Exports a PyTorch model with a custom operator, together with an input and PyTorch's answer.

    python export.py FOLDER
    irc run FOLDER/model.onnx --lib snake.relay --inputs FOLDER/in.npz --expect FOLDER/want.npz

Needs torch, onnxscript and numpy.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn


class Snake(nn.Module):
    """An activation of audio models. In an export it is one node, `my::Snake`."""

    def __init__(self, frequency: float) -> None:
        super().__init__()
        self.frequency = frequency

    def forward(self, x: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export():
            attrs = {"frequency": self.frequency}
            return torch.onnx.ops.symbolic("my::Snake", (x,), attrs, dtype=x.dtype, shape=x.shape, version=1)
        return x + torch.sin(self.frequency * x) ** 2 / self.frequency


def main(folder: Path) -> None:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), Snake(1.5), nn.Linear(16, 4)).eval()
    x = torch.randn(2, 8)
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(model, (x,), folder / "model.onnx", input_names=["x"], external_data=False)
    np.savez(folder / "in.npz", x=x.numpy())
    np.savez(folder / "want.npz", out0=model(x).detach().numpy())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
