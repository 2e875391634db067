"""Recipes: the values that a training spec leaves out."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from cdlgan.specs.base import merge, plain_spelling

_PAPER: dict[str, Any] = {
    "method": "cdl",
    "model": {"backbone": "sngan"},
    "loss": "hinge",
    "optimizer": {"g_lr": 2e-4, "d_lr": 2e-4, "betas": (0.0, 0.9)},
    "steps": 100_000,
    "batch_size": 64,
    "d_steps": 5,
    "ema": None,
    "options": {"siamese": True, "chcd_g_weight": 0},
}

# A recipe's `options` apply to whichever methods have them.
RECIPES: dict[str, dict[str, Any]] = {
    "default": {
        "method": "cdl",
        "options": {"chcd_g_weight": 0, "chcd_pixel_weight": 10},
        "model": {"backbone": "dcgan"},
        "loss": "hinge",
        "augment": "auto",
        "optimizer": {"name": "muon", "g_lr": 1e-2, "d_lr": 1e-2, "betas": (0.0, 0.9)},
        "steps": 5000,
        "batch_size": 64,
        "d_steps": 1,
        "ema": 0.99,
    },
    "paper": _PAPER,
    "paper-literal": merge(
        _PAPER, {"options": {"cocd_form": "literal", "cocd_weight": 10, "chcd_d_law": "unit"}}
    ),
    "unrolled": {
        "method": "cdl",
        "options": {"chcd_g_weight": 0, "chcd_pixel_weight": 1000},
        "model": {"backbone": "unrolled"},
        "loss": "non-saturating",
        "optimizer": {"g_lr": 1e-4, "d_lr": 2e-4, "betas": (0.5, 0.99)},
        "steps": 10_000,
        "batch_size": 128,
        "d_steps": 1,
        "ema": None,
    },
    "toy": {
        "method": "plain",
        "model": {"backbone": "mlp"},
        "loss": "non-saturating",
        # With so long a memory, Adam's steps shrink as the gradients do, and the players settle.
        "optimizer": {"g_lr": 5e-4, "d_lr": 5e-4, "betas": (0.0, 0.99999)},
        "steps": 12_000,
        "batch_size": 128,
        "d_steps": 1,
        "ema": 0.999,
    },
}

# What each backbone is unless the spec or the method says otherwise.
BACKBONES: dict[str, dict[str, Any]] = {
    "dcgan": {"width": 64, "latent": 64, "spectral_norm": True, "d_leak": 0.2},
    "sngan": {"width": None, "latent": 128, "spectral_norm": True, "d_leak": 0},
    "adain": {"width": 32, "latent": 128, "spectral_norm": True, "d_leak": 0.2},
    "unrolled": {
        "width": 8,
        "latent": 256,
        "spectral_norm": False,
        "d_batch_norm": True,
        "d_leak": 0.3,
    },
    "mlp": {"width": 8, "latent": 1, "spectral_norm": False, "d_leak": 0.1},
}

_DCGAN = {
    "model": {"overshoot": 0.25, "d_leak": 0.05, "d_gain": 4},
    "optimizer": {"momentum": 0.3, "smoothing": 0.18},
}
# Sum pooling makes features so large that they need no gain, and that ChCD at full scale trains D
# to shrink them to nothing. At dcgan's rate, the biases of these deeper networks silence D.
_RESIDUAL = {
    "model": {"overshoot": 0.15},
    "options": {"chcd_d_scale": 0.05, "chcd_pixel_weight": 30},
    "optimizer": {"g_lr": 3e-3, "d_lr": 3e-3},
}
# So small a D sees little. The pixels must teach G, and a longer average calms their noise.
_TINY_D = {
    "loss": "non-saturating",
    "options": {"chcd_d_scale": 0.05, "chcd_pixel_weight": 0, "density_weight": 30},
    "optimizer": {"g_lr": 6e-3, "d_lr": 6e-3},
    "ema": 0.999,
}
_BY_BACKBONE: dict[str, Any] = {
    "dcgan": _DCGAN,
    "sngan": _RESIDUAL,
    "adain": _RESIDUAL,
    "unrolled": _TINY_D,
}
_WITHOUT_MUON = {"optimizer": {"name": "adam", "g_lr": 2e-3, "d_lr": 2e-3}}
# Until D has seen each image many times it knows none by heart, and changes only slow it down.
_AUTO_AUGMENT = {"augment_ramp": 200}


def recipe_for(name: str, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """The recipe as it suits what the spec and its method have `chosen`, which is unchecked."""
    if name != "default":
        return RECIPES[name]
    model, optimizer = (
        part if isinstance(part := chosen.get(key), Mapping) else {}
        for key in ("model", "optimizer")
    )
    backbone = str(plain_spelling(model.get("backbone", "dcgan")))
    layers = [RECIPES[name], _BY_BACKBONE.get(backbone, {})]
    # Muon's long steps are safe only where a normalisation takes away the weights' scale.
    normalised = model.get("d_batch_norm" if backbone == "unrolled" else "spectral_norm", True)
    with suppress(ValidationError):
        normalised = TypeAdapter(bool).validate_python(normalised)
    usual = "muon" if normalised and backbone != "mlp" else "adam"
    if plain_spelling(optimizer.get("name", usual)) != "muon":
        layers.append(_WITHOUT_MUON)
    if plain_spelling(chosen.get("augment", "auto")) == "auto":
        layers.append(_AUTO_AUGMENT)
    return merge(*layers)
