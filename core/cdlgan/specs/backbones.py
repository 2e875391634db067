"""The registry of backbones, with the built-in ones and their defaults."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pydantic import Field

from cdlgan.specs.base import Integer, Weight, merge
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


class PhotoOptions(Options):
    max_channels: Integer = Field(default=256, ge=1, le=1024)
    """Channels double from `width` inwards, up to this many."""


class PhotoDOptions(PhotoOptions):
    features: Literal["efficientnet_lite0.ra_in1k"] | None = "efficientnet_lite0.ra_in1k"
    """The frozen pretrained network that D's heads read. With null, D sees only pixels."""
    feature_side: Literal[32, 64, 128, 256] = 64
    """The side, in pixels, at which that network sees the pictures."""
    head_width: Integer = Field(default=64, ge=1, le=512)
    """Channels of each head."""
    head_weight: Weight = 0.75
    """The weight of each of the four heads in the base loss, where the D on pixels has 1."""


def _photo(workload: Workload) -> dict[str, Any]:
    side, seconds = workload.resolution, workload.seconds or SHORT_SECONDS
    scale = 4 if workload.has_gpu else 2 if seconds >= LONG_SECONDS else 1
    most = {"max_channels": 512 if scale > 1 else 256}
    # At 64 px, the frozen network takes a fifth of a step. Its cost follows the pixels.
    finest = 256 if workload.has_gpu else 64 if seconds < SHORT_SECONDS and side <= 128 else 128
    usual = {
        "model": {
            "width": scale * min(max(1024 // side, 4), 32),
            "options": most,
            "d_options": {**most, "feature_side": min(max(side, 64), finest)},
            "overshoot": 0.25,
            "d_leak": 0.05,
            "d_gain": 4,
        },
        # Without decay, weights grow until G's gains saturate, and its samples grow alike.
        "optimizer": {"momentum": 0.3, "weight_decay": 0.1},
        "batch_size": 16 if side >= 256 and not workload.has_gpu else 32,
        "shared_fakes": True,
        "augment_target": 0.6,
        # A small set gets fewer, since augmentation must wait for them.
        "anchor_steps": min(600, 3 * workload.images // 2),
    }
    if workload.channels > 1 or side > 32:
        return usual
    # On small grey pictures, what the frozen network knows only misleads. The D on pixels does all.
    on_pixels = {"width": 16 * scale, "d_scale": 2, "d_options": {"features": None}}
    # Alone, it must learn faster. Such pictures are learnt soon, and then gain from falling rates.
    optimizer = {"smoothing": 0.18, "d_lr": 3e-2, "decay": "linear"}
    tuning = {"optimizer": optimizer, "options": {"chcd_pixel_weight": 0}}
    return merge(usual, {"model": on_pixels, "anchor_steps": 0}, tuning)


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
    "photo": _built_in(
        "photo",
        {"width": 16, "latent": 64},
        tuned=_photo,
        options=PhotoOptions,
        d_options=PhotoDOptions,
    ),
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
