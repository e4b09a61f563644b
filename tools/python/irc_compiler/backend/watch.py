"""Notices that tensors have changed, by whichever route, without reading them on each call.

A tensor's version counter misses writes through `.data` and NumPy. So each tensor is watched in the cheapest of three
ways that its memory allows:

- PyTorch's own memory is marked copy-on-write. With no other owner nothing is ever copied, but the first request for
  write access takes the mark off.
- A private mapping of a file, as `from_pretrained` makes, is unchanged while the file is, and its pages are still the
  file's.
- Anything else, such as memory that NumPy or another process can write, gets a checksum on each call.

The first two only raise doubts, which a checksum then settles.
"""

import os
import threading
import weakref
from collections.abc import Sequence

import torch

from .. import _core

Range = tuple[int, int]

_is_marked = torch._C._is_cow_tensor
_address_of = torch.Tensor.const_data_ptr
_watches: "weakref.WeakSet[Watch]" = weakref.WeakSet()
_marking = threading.RLock()


def _range_of(tensor: torch.Tensor) -> Range:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return _address_of(tensor), (last + 1) * tensor.element_size() if tensor.numel() else 0


def checksum(tensor: torch.Tensor) -> int:
    return _core.checksum(_range_of(tensor))


def _mark(tensor: torch.Tensor) -> bool:
    # Memory that has been lent to NumPy cannot be resized.
    if tensor.untyped_storage().resizable() and not _is_marked(tensor):
        try:
            tensor._lazy_clone()
        except RuntimeError:
            return False
    return tensor.untyped_storage().resizable() and _is_marked(tensor)


def _private_file_mappings() -> dict[range, bytes]:
    try:
        with open("/proc/self/maps", "rb") as maps:
            rows = [line.rstrip(b"\n").split(maxsplit=5) for line in maps]
    except OSError:
        return {}
    private = [row for row in rows if row[1].endswith(b"p") and row[4] != b"0"]
    return {range(*(int(end, 16) for end in row[0].split(b"-"))): row[5] for row in private}


def _time_of_change(path: bytes) -> int | None:
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return None


class Watch:
    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._checksums = [checksum(tensor) for tensor in tensors]
        self._start(tensors)
        _watches.add(self)

    def _start(self, tensors: Sequence[torch.Tensor]) -> None:
        with _marking:
            # Marking would hide a write from the others that watch the same memory.
            for other in list(_watches):
                other._is_doubtful = other._is_doubtful or not all(map(_is_marked, other._marked))
            # These keep the memory, so that no other tensor can come to lie at its address.
            self._aliases = [tensor.detach() for tensor in tensors]
            marks = [_mark(alias) for alias in self._aliases]
            mappings = {} if all(marks) else _private_file_mappings()
            self._addresses = list(map(_address_of, tensors))
            self._marked: list[torch.Tensor] = []
            self._mapped: list[Range] = []
            self._files: dict[bytes, int | None] = {}
            self._exposed: list[tuple[torch.Tensor, int]] = []
            for alias, is_marked, known in zip(self._aliases, marks, self._checksums, strict=True):
                start, size = _range_of(alias)
                files = [path for where, path in mappings.items() if start in where and start + size <= where.stop]
                if is_marked:
                    self._marked.append(alias)
                elif files and _core.are_unwritten([(start, size)]):
                    self._mapped.append((start, size))
                    self._files[files[0]] = _time_of_change(files[0])
                else:
                    self._exposed.append((alias, known))
            self._is_doubtful: bool = False

    def _are_mappings_unchanged(self) -> bool:
        are_files_unchanged = all(_time_of_change(path) == known for path, known in self._files.items())
        return are_files_unchanged and _core.are_unwritten(self._mapped)

    def is_unchanged(self, tensors: Sequence[torch.Tensor]) -> bool:
        """Whether `tensors` hold what the watched ones held at the start."""
        if (
            list(map(_address_of, tensors)) == self._addresses
            and all(map(_is_marked, self._marked))
            and not self._is_doubtful
            and (not self._mapped or self._are_mappings_unchanged())
        ):
            return all(checksum(tensor) == known for tensor, known in self._exposed)
        if any(checksum(tensor) != known for tensor, known in zip(tensors, self._checksums, strict=True)):
            return False
        self._start(tensors)
        return True
