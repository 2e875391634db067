"""How much memory a device has left, and how much a piece of work takes."""

import ctypes
import gc
import resource
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch
from torch.utils._python_dispatch import TorchDispatchMode


def free_bytes(device: torch.device) -> int:
    """Once this process has given back what it holds but does not use."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info(device)
        allowed = torch.cuda.get_per_process_memory_fraction(device) * total
        return min(free, int(allowed) - torch.cuda.memory_reserved(device))
    if device.type == "mps":
        torch.mps.empty_cache()
        return torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
    used, rooms = psutil.Process().memory_info(), [psutil.virtual_memory().available]
    # Only Linux counts the data that `ulimit -d` limits.
    counted = {resource.RLIMIT_AS: used.vms, resource.RLIMIT_DATA: getattr(used, "data", 0)}
    for kind, taken in counted.items():
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            rooms.append(limit - taken)
    # A container's limit, which reads "max" if there is none.
    with suppress(OSError, ValueError):
        rooms.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) - used.rss)
    return int(min(rooms))


class PeakBytes(TorchDispatchMode):
    """The most that the tensors made inside hold at once. Kernels' own scratch is not seen."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.peak = self._held = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Skipping it means importing it, which takes memory when there is least."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        given = _storages([*args, *(kwargs or {}).values()])
        for address, storage in _storages([result]).items():
            if address not in given:
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size: int) -> None:
        self._held += size
        self.peak = max(self.peak, self._held)


def _storages(values: Any) -> dict[int, torch.UntypedStorage]:
    found: dict[int, torch.UntypedStorage] = {}
    for value in values:
        if isinstance(value, list | tuple):
            found |= _storages(value)
        elif isinstance(value, torch.Tensor) and value.layout == torch.strided:
            found[value.untyped_storage().data_ptr()] = value.untyped_storage()
    return found
