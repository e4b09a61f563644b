"""The Python line that a node comes from."""

import linecache
import os
import re

import torch

from .. import _core

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_LIBRARIES = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, os.path.dirname(__file__)))


class Locations:
    def __init__(self) -> None:
        self._sources: dict[str, _core.Source] = {}

    def of(self, node: torch.fx.Node) -> _core.Location:
        """The innermost frame outside PyTorch, the code that it generates, and irc. Without one, the path of the
        node's module, and its name."""
        for file, line in reversed(_FRAME.findall(node.meta.get("stack_trace") or "")):
            if not file.startswith((*_LIBRARIES, "<eval_with_key>")):
                if file not in self._sources:
                    self._sources[file] = _core.Source(file, "".join(linecache.getlines(file)))
                return self._sources[file].line(int(line))
        paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values() if path]
        return _core.Location.named(f"{node.name} in {paths[-1]}" if paths else node.name)
