"""Checks that train a small network of the default kind, on random pictures."""

import math
import multiprocessing
import os
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import numpy as np
import torch

from cdlgan.errors import DeviceError
from cdlgan.formats.dataset import Dataset, DatasetInfo
from cdlgan.ranks import Ranks, join
from cdlgan.runtime.device import find_devices, pick_device, pick_precision, tensor_float_32
from cdlgan.runtime.tensors import tensors_sha256
from cdlgan.specs.resolver import offline, resolve_training
from cdlgan.training.cuda_graph import ReplayError, verified_replay
from cdlgan.training.gan import Gan
from cdlgan_cli.doctor.finding import Finding

_START = "fork" if sys.platform == "linux" else "spawn"
_STEPS = 3
# How far D's first loss may lie from that of float32 on the CPU.
_TOLERANCE = 0.05


def driver() -> Finding:
    found = find_devices()
    cards = {f"cuda:{index}": torch.cuda.get_device_properties(index) for index in found.gpus}
    lines = [
        f"torch is built for {f'CUDA {torch.version.cuda}' if torch.version.cuda else 'no CUDA'}."
    ]
    if (version := Path("/proc/driver/nvidia/version")).exists():
        lines.append(version.read_text().partition("\n")[0] + ".")
    for name, card in cards.items():
        memory = f"{card.total_memory / 2**30:.0f} GiB"
        lines.append(f"{name} is {card.name} (sm_{card.major}{card.minor}, {memory}).")
    devices = [*cards, *(["mps"] if found.mps else [])]
    mends, has_smi = list(found.problems), shutil.which("nvidia-smi")
    if cards and not has_smi:
        mends.append("Put nvidia-smi on the PATH. Without it, workers do not look for GPUs.")
    if has_smi and not (torch.version.cuda or torch.version.hip):
        mends.append("This machine has NVIDIA's driver. Install a build of torch for CUDA.")
    if has_smi and not (cards or mends or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")):
        mends.append("Check that nvidia-smi lists a GPU, and that CUDA_VISIBLE_DEVICES names it.")
    if found.mps:
        lines.append("Apple's GPU is mps.")
    if not devices:
        lines.append("No GPU is usable, so jobs run on the CPU.")
    return Finding("failed" if mends else "ok", " ".join(lines), " ".join(mends) or None, devices)


def _selected(name: str) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def _gan(device: torch.device, precision: str) -> Gan:
    pixels = np.random.default_rng(0).integers(256, size=(16, 32, 32, 3), dtype=np.uint8)
    info = DatasetInfo(images=16, resolution=32, channels=3, sha256="", shard_images=16)
    request = {"dataset": "random", "batch_size": 8, "model": {"width": 8}, "evaluation": None}
    spec = offline(resolve_training(request, info), info, trains=True, scores=False)
    return Gan(spec, Dataset(info, [pixels], None), Ranks(device), bfloat16=precision == "bfloat16")


def _train(gan: Gan) -> float:
    """Returns D's first loss."""
    before = [weight.clone() for weight in gan.generator.parameters()]
    losses = [gan.step(step)["d_loss"].item() for step in range(_STEPS)]
    if not all(tensor.isfinite().all() for tensor in gan.state_dict().values()):
        raise DeviceError("The weights stopped being finite.")
    if all(map(torch.equal, before, gan.generator.parameters())):
        raise DeviceError("Training did not change the weights.")
    return losses[0]


def steps(name: str, precision: str) -> Finding:
    device = _selected(name)
    if precision not in ("float32", pick_precision("auto", device)):
        return Finding("skipped", "This device has none of its own, so jobs use float32.")
    with tensor_float_32(precision != "float32"):
        loss = _train(_gan(device, precision))
    detail = f"{_STEPS} steps. D's first loss is {loss:.3f}"
    if (name, precision) == ("cpu", "float32"):
        return Finding("ok", f"{detail}.")
    wanted = _gan(torch.device("cpu"), "float32").step(0)["d_loss"].item()
    agrees = math.isclose(loss, wanted, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)
    return Finding("ok" if agrees else "failed", f"{detail}, and {wanted:.3f} in cpu float32.")


def graph(name: str) -> Finding:
    device = _selected(name)
    try:
        with tensor_float_32(True):
            verified_replay(_gan(device, pick_precision("auto", device)), 0)
    except ReplayError as error:
        mend = "Jobs still train, but more slowly. Report it with this output."
        return Finding("failed", f"There is no CUDA graph, since {error}.", mend)
    return Finding("ok", "A replayed step matches an eager one.")


def _rank(kind: str, index: int, rendezvous: str) -> list[str]:
    os.environ["LOCAL_RANK"] = str(index)
    device = pick_device(kind)
    join(device, init_method=f"file://{rendezvous}", rank=index, world_size=2)
    _train(gan := _gan(device, "float32"))
    return gan.ranks.gather(tensors_sha256(dict(gan.named_parameters())))


def two_ranks(kind: str) -> Finding:
    rendezvous = str(Path(tempfile.mkdtemp(), "rendezvous"))
    # Nothing has touched a device yet, so forked ranks are safe, and need not load torch again.
    pool = ProcessPoolExecutor(2, multiprocessing.get_context(_START))
    ranks = [pool.submit(_rank, kind, index, rendezvous) for index in range(2)]
    # If one fails, the other waits for it for ever.
    first, second = next(as_completed(ranks)).result()
    if first != second:
        return Finding("failed", "The ranks came to different weights.")
    return Finding("ok", f"{_STEPS} steps, with equal weights on both.")
