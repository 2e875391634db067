"""Scores. torch-fidelity and timm load only when a score needs them."""

from cdlgan.scores.scorer import evaluate

__all__ = ["evaluate"]
