"""The registry of backbones, with the built-in ones and their defaults."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cdlgan.specs.registry import Options, Registry, lazily

SHORT_SECONDS, LONG_SECONDS = 15 * 60, 2 * 3600


class Workload(NamedTuple):
    """All that sizes may follow."""

    resolution: int
    channels: int
    images: int
    has_gpu: bool
    seconds: float | None
    """The time allowed, if there is a limit."""


@dataclass(frozen=True)
class Backbone:
    """A G and a D. Of its defaults, D's are `spectral_norm` and those with `d_` in their names."""

    generator: Callable[..., Any]
    """From `model` and the data's shape to a module: latents, and any labels, in; images out."""
    discriminator: Callable[..., Any]
    """From those and a number of outputs to a module: images and labels in, a `Verdict` out."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Fields of `model`, under any recipe."""
    tuned: Callable[[Workload], Mapping[str, Any]] = lambda workload: {}
    """Spec values that win over those of the default recipe."""
    options: type[Options] = Options
    """G's own fields, under `model.options`."""
    d_options: type[Options] = Options
    """D's own fields, under `model.d_options`."""
    makes_numbers: bool = False


def _built_in(name: str, defaults: Mapping[str, Any], **fields: Any) -> Backbone:
    networks = (lazily(f"cdlgan.networks.{name}:{part}") for part in ("generator", "discriminator"))
    return Backbone(next(networks), next(networks), defaults, **fields)


def _dcgan(workload: Workload) -> dict[str, Any]:
    # A step's cost follows (width × resolution)². At 2,048 it takes two cores about 0.15 s.
    width, seconds = 2048 // workload.resolution, workload.seconds or SHORT_SECONDS
    if seconds < SHORT_SECONDS:
        width = min(width, 64) // 2
    elif seconds >= LONG_SECONDS:
        width *= 2
    return {
        "model": {
            "width": 64 if workload.has_gpu else min(max(width, 8), 64),
            "overshoot": 0.25,
            "d_leak": 0.05,
            "d_gain": 4,
        },
        "optimizer": {"momentum": 0.3, "smoothing": 0.18},
    }


def _residual(workload: Workload) -> dict[str, Any]:
    # Sum pooling makes features so large that they need no gain, and that ChCD at full scale trains
    # D to shrink them to nothing. At dcgan's rate, the biases of these deeper networks silence D.
    return {
        "model": {"overshoot": 0.15},
        "options": {"chcd_d_scale": 0.05, "chcd_pixel_weight": 30},
        "optimizer": {"g_lr": 3e-3, "d_lr": 3e-3},
    }


def _unrolled(workload: Workload) -> dict[str, Any]:
    # So small a D sees little. The pixels must teach G, and a longer average calms their noise.
    return {
        "loss": "non-saturating",
        "options": {"chcd_d_scale": 0.05, "chcd_pixel_weight": 0, "density_weight": 30},
        "optimizer": {"g_lr": 6e-3, "d_lr": 6e-3},
        "ema": 0.999,
    }


_BUILT_IN = {
    "dcgan": _built_in("dcgan", {"latent": 64}, tuned=_dcgan),
    "sngan": _built_in("sngan", {"width": None, "d_leak": 0}, tuned=_residual),
    "adain": _built_in("adain", {"width": 32}, tuned=_residual),
    "unrolled": _built_in(
        "unrolled",
        {"width": 8, "latent": 256, "spectral_norm": False, "d_batch_norm": True, "d_leak": 0.3},
        tuned=_unrolled,
    ),
    "mlp": _built_in(
        "mlp", {"width": 8, "latent": 1, "spectral_norm": False, "d_leak": 0.1}, makes_numbers=True
    ),
}
BACKBONES = Registry("backbone", Backbone, _BUILT_IN)
