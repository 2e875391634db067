"""Typed job specs. Nothing here loads torch."""

from cdlgan.errors import CdlganError, Problem, SpecError
from cdlgan.specs.jobs import EvaluateSpec, ExportSpec, SampleSpec
from cdlgan.specs.parse import JobSpec, parse_spec, stored_training, validate
from cdlgan.specs.scoring import Scoring
from cdlgan.specs.train import Resources, TrainSpec

__all__ = [
    "CdlganError",
    "EvaluateSpec",
    "ExportSpec",
    "JobSpec",
    "Problem",
    "Resources",
    "SampleSpec",
    "Scoring",
    "SpecError",
    "TrainSpec",
    "parse_spec",
    "stored_training",
    "validate",
]
