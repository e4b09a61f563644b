"""The files that define ATen's operators. This module does not need torch."""

from pathlib import Path

# A file may call the definitions of those before it.
_FAMILIES = """common elementwise creation shapes indexing reductions products norms sequences pools upsampling
gradients complex quantization"""

LIBRARY: list[Path] = [Path(__file__).with_name(f"{family}.relay") for family in _FAMILIES.split()]
