"""Pinned pretrained networks, as modules."""

from typing import Any

from cdlgan.runtime.seeds import seeded_initialisation
from cdlgan.runtime.weights import fetch


def load(name: str, **options: Any) -> Any:
    overlay = {"file": str(fetch(name))}
    # It is slow to import.
    import timm

    with seeded_initialisation():
        network = timm.create_model(name, True, pretrained_cfg_overlay=overlay, **options)
    return network.eval().requires_grad_(False)
