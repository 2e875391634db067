"""Choosing a device, and setting it up for speed."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from cdlgan.errors import DeviceError
from cdlgan.runtime.threads import usable_threads

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_IS_PRESENT: dict[str, Callable[[], bool]] = {
    "cuda": torch.cuda.is_available,
    "mps": torch.backends.mps.is_available,
    "cpu": lambda: True,
}


def best_device() -> str:
    return next(kind for kind, is_present in _IS_PRESENT.items() if is_present())


def pick_device(wanted: str = "auto") -> torch.device:
    if wanted == "auto":
        wanted = best_device()
    elif wanted not in _IS_PRESENT or not _IS_PRESENT[wanted]():
        raise DeviceError(f"This machine has no {wanted} device. Set the device to auto or cpu.")
    if wanted == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", torch.cuda.current_device())))
        return torch.device("cuda", torch.cuda.current_device())
    if wanted == "cpu":
        keep_freed_memory()
        # torch sees every core of the machine, whatever share of them a container may use.
        torch.set_num_threads(min(torch.get_num_threads(), usable_threads()))
    return torch.device(wanted)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return device.type


def pick_precision(wanted: str, device: torch.device, *, on_cpu: bool = True) -> str:
    """`auto` is bfloat16 where the hardware has it. Emulating it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return "bfloat16" if native and wanted != "float32" else "float32"
    if wanted != "auto":
        return wanted
    native = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
    return "bfloat16" if native and on_cpu and device.type == "cpu" else "float32"


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks, for the rest of the process.

    By default it unmaps each one when freed, and faulting the next activation's pages back in
    takes longer than most operations on it.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)


@contextmanager
def tensor_float_32(allowed: bool) -> Iterator[None]:
    """Whether CUDA may round float32 products to TF32. Training allows it and scoring does not."""
    backends = (torch.backends.cuda.matmul, torch.backends.cudnn.conv)  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "tf32" if allowed else "ieee"
    try:
        yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision
