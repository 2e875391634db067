"""Typed job specs, and the resolver that makes them from requests. Nothing here loads torch."""

from cdlgan.errors import CdlganError, Problem, SpecError
from cdlgan.specs.backbones import BACKBONES, Backbone
from cdlgan.specs.base import validate
from cdlgan.specs.extractors import EXTRACTORS, Extractor
from cdlgan.specs.jobs import EvaluateSpec, ExportSpec, SampleSpec
from cdlgan.specs.methods import METHODS, Method
from cdlgan.specs.registry import Options
from cdlgan.specs.resolver import Hardware, JobSpec, resolve
from cdlgan.specs.scoring import Scoring
from cdlgan.specs.train import Resources, TrainSpec

__all__ = [
    "BACKBONES",
    "EXTRACTORS",
    "METHODS",
    "Backbone",
    "CdlganError",
    "EvaluateSpec",
    "ExportSpec",
    "Extractor",
    "Hardware",
    "JobSpec",
    "Method",
    "Options",
    "Problem",
    "Resources",
    "SampleSpec",
    "Scoring",
    "SpecError",
    "TrainSpec",
    "resolve",
    "validate",
]
