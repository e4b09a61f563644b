"""Writes the node tests of the installed `onnx` package to a folder, for `IRC_ONNX_CASES`.

python write_node_tests.py FOLDER
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case import node


def write_values(folder: Path, prefix: str, values: list[object]) -> None:
    """Sequences and optionals are left out: irc refuses the models that have them."""
    for position, value in enumerate(values):
        if isinstance(value, np.ndarray | np.generic):
            value = onnx.numpy_helper.from_array(np.asarray(value))
        if isinstance(value, onnx.TensorProto):
            onnx.save_tensor(value, folder / f"{prefix}_{position}.pb")


def main(root: Path) -> None:
    warnings.simplefilter("ignore")
    for case in node.collect_testcases():
        data = root / case.name / "test_data_set_0"
        data.mkdir(parents=True, exist_ok=True)
        onnx.save(case.model, data.parent / "model.onnx")
        inputs, outputs = case.data_sets[0]
        write_values(data, "input", inputs)
        write_values(data, "output", outputs)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
