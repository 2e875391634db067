"""Choosing a device, and setting it up for speed."""

import ctypes
import logging
import os
import platform
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch

from cdlgan.errors import DeviceError
from cdlgan.runtime.threads import usable_threads

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
# The oldest Linux driver for each major version of CUDA.
_DRIVERS = {"12": 525, "13": 580}
_BUILDS = "https://pytorch.org/get-started/previous-versions/"
_LAST_FOR_CUDA_12 = "torch 2.14's build for CUDA 12.6"


logger = logging.getLogger(__name__)


class Devices(NamedTuple):
    gpus: dict[int, str]
    """The UUID of each GPU that torch can use, by its index."""
    mps: bool
    problems: list[str]
    """Why other GPUs cannot be used, each with its mend."""


@cache
def find_devices() -> Devices:
    """Starts CUDA's driver, but takes no memory on any GPU."""
    gpus, problems = {}, []
    try:
        with warnings.catch_warnings(action="ignore"):
            # The count comes from NVML, which answers even if the driver is too old for CUDA.
            if torch.cuda.device_count():
                torch.cuda.init()
            cards = list(map(torch.cuda.get_device_properties, range(torch.cuda.device_count())))
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        cards, problems = [], [_driver_problem(str(error))]
    for index, card in enumerate(cards):
        built_for = torch.cuda.get_arch_list()
        if torch.version.hip or has_kernels((card.major, card.minor), built_for):
            gpus[index] = str(card.uuid)
        else:
            problems.append(
                f"GPU {index} ({card.name}) is not used: it is sm_{card.major}{card.minor}, and "
                f"torch {torch.__version__} has kernels only for {', '.join(built_for)}. Install "
                f"another build from {_BUILDS}: {_LAST_FOR_CUDA_12} serves sm_50 to sm_90."
            )
    return Devices(gpus, torch.backends.mps.is_available(), problems)


def has_kernels(capability: tuple[int, int], built_for: Iterable[str]) -> bool:
    """Machine code (`sm_`) runs on later cards of its major version, and PTX on all later ones."""
    for kind, major, minor, suffix in re.findall(r"(\w+)_(\d+)(\d)([af]?)", " ".join(built_for)):
        built = int(major), int(minor)
        if suffix == "a":
            fits = capability == built
        else:
            is_portable = kind == "compute" and not suffix
            fits = capability >= built and (is_portable or capability[0] == built[0])
        if fits:
            return True
    return False


def _driver_problem(error: str) -> str:
    if not (found := re.search(r"too old \(found version (\d+)\)", error)):
        return f"No GPU is used, as CUDA does not start. {error}"
    major, minor = divmod(int(found[1]) // 10, 100)
    needed = _DRIVERS.get(str(torch.version.cuda).partition(".")[0])
    build = _LAST_FOR_CUDA_12 if major == 12 else f"a build of torch for CUDA {major}"
    return (
        f"No GPU is used: the NVIDIA driver serves CUDA up to {major}.{minor}, and torch "
        f"{torch.__version__} is built for CUDA {torch.version.cuda}. Install "
        f"{f'driver {needed} or later' if needed else 'a newer driver'}, or {build} from {_BUILDS}."
    )


@cache
def _warn_once(problem: str) -> None:
    logger.warning("%s", problem)


def best_device() -> str:
    found = find_devices()
    for problem in found.problems:
        _warn_once(problem)
    # torch.distributed has no backend for MPS.
    is_alone = int(os.environ.get("WORLD_SIZE", 1)) == 1
    return "cuda" if found.gpus else "mps" if found.mps and is_alone else "cpu"


def _absent(wanted: str) -> DeviceError:
    mend = " ".join(find_devices().problems) or "Set the device to auto or cpu."
    return DeviceError(f"This machine has no {wanted} device. {mend}")


def pick_device(wanted: str = "auto") -> torch.device:
    if wanted == "auto":
        wanted = best_device()
    if wanted == "cuda" and (gpus := find_devices().gpus):
        if "LOCAL_RANK" in os.environ:
            if (rank := int(os.environ["LOCAL_RANK"])) >= len(gpus):
                raise DeviceError(f"Each rank needs a GPU, and this machine has {len(gpus)}.")
            torch.cuda.set_device(list(gpus)[rank])
        elif torch.cuda.current_device() not in gpus:
            torch.cuda.set_device(min(gpus))
        return torch.device("cuda", torch.cuda.current_device())
    if wanted != "cpu" and not (wanted == "mps" and find_devices().mps):
        raise _absent(wanted)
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


def _old_flag[T](read: Callable[[], T], default: T) -> T:
    """Reading one raises once the new flags disagree with it, and setting those leaves it be."""
    try:
        return read()
    except RuntimeError:
        return default


@contextmanager
def tensor_float_32(allowed: bool) -> Iterator[None]:
    """Whether CUDA may round float32 products to TF32. A CPU never may, whatever a user has set.

    torch has old and new flags for this. Both are set, since its exporter still reads the old.
    """
    backends: Any = torch.backends
    of_gpu = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    flags = [*of_gpu, backends.mkldnn.matmul, backends.mkldnn.conv]

    def set_all(matmul: str, cudnn: bool, precisions: list[str]) -> None:
        torch.set_float32_matmul_precision(matmul)
        backends.cudnn.allow_tf32 = cudnn
        for flag, precision in zip(flags, precisions, strict=True):
            flag.fp32_precision = precision

    before = (
        _old_flag(torch.get_float32_matmul_precision, "highest"),
        _old_flag(lambda: backends.cudnn.allow_tf32, True),
        [flag.fp32_precision for flag in flags],
    )
    precisions = ["tf32" if allowed and flag in of_gpu else "ieee" for flag in flags]
    set_all("high" if allowed else "highest", allowed, precisions)
    try:
        yield
    finally:
        set_all(*before)
