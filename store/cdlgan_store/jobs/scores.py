"""The one score that stands for a job in lists."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

_HIGHER_IS_BETTER = ("inception_score", "precision", "recall", "coverage")
_BASIS = ("extractor", "extractor_sha256", "reference_sha256", "samples", "reference_samples")


def basis_key(report: Mapping[str, Any]) -> str:
    """Equal for scores that were taken in the same way, against the same pictures."""
    return hashlib.sha256(json.dumps([report.get(key) for key in _BASIS]).encode()).hexdigest()[:12]


def ranking(scores: Iterable[str]) -> str | None:
    """The first score. `copies` says nothing of quality: noise has none."""
    return next((name for name in scores if name != "copies"), None)


def columns(report: Mapping[str, Any], step: int | None, spec: Mapping[str, Any]) -> dict[str, Any]:
    """Of the report's first score, which is also the one that ranks checkpoints. Empty if none."""
    if not (name := ranking(report.get("scores") or {})):
        return {}
    value = report["scores"][name]
    higher_is_better = name.startswith(_HIGHER_IS_BETTER)
    named = (report, spec.get("evaluation") or spec)
    reference = next(filter(None, (each.get("reference") for each in named)), spec.get("dataset"))
    kind = f"{name}-{basis_key(report)}"
    score = {"name": name, "value": value, "step": step, "kind": kind}
    score["higher_is_better"] = higher_is_better
    score["scored_with"] = {"reference": reference, **{key: report.get(key) for key in _BASIS}}
    return {"score": score, "score_kind": kind, "merit": value if higher_is_better else -value}


def of_result(result: Mapping[str, Any] | None, spec: Mapping[str, Any]) -> dict[str, Any]:
    """The columns for the model that the job gives by default. Empty if that has no score."""
    given = (result or {}).get("preferred") or result or {}
    report = given.get("score_report") or {}
    return columns(report, given.get("step"), spec)
