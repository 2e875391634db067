"""Scores. torch-fidelity and timm load only when a score needs them."""

from cdlgan.scores.extractor import ExtractorContext, Features, LoadedExtractor
from cdlgan.scores.scorer import evaluate

__all__ = ["ExtractorContext", "Features", "LoadedExtractor", "evaluate"]
