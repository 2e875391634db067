"""Recipes: the values that a request to train leaves out."""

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
        "options": {"chcd_g_weight": 0, "chcd_pixel_weight": 10},
        "model": {"backbone": "photo"},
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
