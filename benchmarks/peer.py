"""torch-mimicry 0.1.16, through its own training steps. Install it with `pip install --no-deps`."""

import importlib
import importlib.util
import sys
import types
from pathlib import Path
from typing import Any

import torch

from benchmarks.harness import Work

BATCH_SIZE, D_STEPS = 64, 5


def _module(name: str) -> Any:
    """Skips the `__init__` files that import TensorFlow."""
    if "torch_mimicry" not in sys.modules:
        found = importlib.util.find_spec("torch_mimicry")
        if found is None or found.origin is None:
            sys.exit("Install the peer: pip install --no-deps torch-mimicry==0.1.16")
        root = Path(found.origin).parent
        for folder in (root, root / "nets", root / "training"):
            package = types.ModuleType(".".join(folder.relative_to(root.parent).parts))
            package.__path__ = [str(folder)]
            sys.modules[package.__name__] = package
    return importlib.import_module(f"torch_mimicry.{name}")


def networks(family: str, resolution: int, device: str) -> tuple[Any, Any]:
    module = _module(f"nets.{family}.{family}_{resolution}")
    prefix = family.upper().replace("_", "")
    generator, discriminator = (
        getattr(module, f"{prefix}{role}{resolution}")().to(device)
        for role in ("Generator", "Discriminator")
    )
    return generator, discriminator


def training(
    family: str,
    resolution: int,
    device: str,
    steps: int,
    *,
    batch_size: int = BATCH_SIZE,
    autocast: bool = False,
    compiled: bool = False,
) -> Work:
    """A user could add bfloat16 `autocast`, and `torch.compile`."""
    torch.backends.cudnn.benchmark = True
    generator, discriminator = networks(family, resolution, device)
    g_adam, d_adam = (
        torch.optim.Adam(network.parameters(), 2e-4, betas=(0.0, 0.9))
        for network in (generator, discriminator)
    )
    if compiled:
        for network in (generator, discriminator):
            network.forward = torch.compile(network.forward)
    # One batch, already on the device, so that the peer pays nothing for loading.
    batch = (torch.rand(batch_size, 3, resolution, resolution, device=device) * 2 - 1, None)
    log = _module("training.metric_log").MetricLog()

    def work() -> None:
        for _ in range(steps):
            for _ in range(D_STEPS):
                with torch.autocast(device, torch.bfloat16, enabled=autocast):
                    discriminator.train_step(batch, generator, d_adam, log, device=device)
            with torch.autocast(device, torch.bfloat16, enabled=autocast):
                generator.train_step(batch, discriminator, g_adam, log, device=device)
        if device == "cuda":
            torch.cuda.synchronize()

    return work


def sampling(count: int, device: str) -> Work:
    """To uint8 on the host, in batches of the same size as ours."""
    generator = networks("sngan", 32, device)[0].eval()

    @torch.no_grad()
    def work() -> torch.Tensor:
        sizes = [min(BATCH_SIZE, count - done) for done in range(0, count, BATCH_SIZE)]
        batches = (generator.generate_images(size, device) for size in sizes)
        return torch.cat([((batch + 1) * 127.5).round().byte().cpu() for batch in batches])

    return work
