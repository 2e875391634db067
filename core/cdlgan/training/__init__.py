"""Training: one step (`gan`), and the loop around it (`trainer`)."""

from cdlgan.training.trainer import Trainer

__all__ = ["Trainer"]
