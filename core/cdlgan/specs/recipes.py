"""Recipes: the values that a training spec leaves out."""

from typing import Any

from cdlgan.specs.base import merge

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
        "model": {"backbone": "dcgan"},
        "loss": "hinge",
        "optimizer": {"g_lr": 2e-3, "d_lr": 2e-3, "betas": (0.0, 0.9)},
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

# Sum pooling makes features so large that ChCD at full scale trains D to shrink them to nothing.
_SUM_POOLED = {"options": {"chcd_d_scale": 0.05}}

# Where a recipe differs for a backbone.
ADJUSTMENTS: dict[tuple[str, str], dict[str, Any]] = {
    ("default", "sngan"): _SUM_POOLED,
    ("default", "adain"): _SUM_POOLED,
}

# What each backbone is unless the spec or the method says otherwise.
BACKBONES: dict[str, dict[str, Any]] = {
    "dcgan": {"width": 64, "latent": 64, "spectral_norm": True},
    "sngan": {"width": None, "latent": 128, "spectral_norm": True},
    "adain": {"width": 32, "latent": 128, "spectral_norm": True},
    "unrolled": {"width": 8, "latent": 256, "spectral_norm": False, "d_batch_norm": True},
    "mlp": {"width": 8, "latent": 1, "spectral_norm": False},
}
