"""What fine-tuning kept. A checkpoint and a result both hold it."""

from pydantic import BaseModel


class KeptLayers(BaseModel):
    share: float
    """Of the network's weights, the share that lies in kept layers."""
    kept: tuple[str, ...]
    fresh: tuple[str, ...]


class Inherited(BaseModel):
    """What a fine-tuned run took from its parent."""

    step: int
    resolution: int
    """The parent's, as is `step`."""
    generator: KeptLayers
    discriminator: KeptLayers | None
    """Null for a fresh D."""
    kept_classes: tuple[str, ...]
    new_classes: tuple[str, ...]
