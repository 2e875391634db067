"""The table of scores. Adding one takes a function, a row here, and its name in the spec."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from scipy.stats import wasserstein_distance
from torch import Tensor
from torch_fidelity import metric_fid, metric_isc, metric_kid, metric_prc

from cdlgan.scores.extractor import Features

Scores = dict[str, float]
# Precision and recall hold this many rows of distances at a time, not all N × N.
_DISTANCE_ROWS = 1000


class Reference(NamedTuple):
    values: Tensor
    mean: Tensor
    covariance: Tensor


def summarise(values: Tensor) -> Reference:
    statistics = metric_fid.fid_features_to_statistics(values.double())
    mean, covariance = (torch.tensor(statistics[key]) for key in ("mu", "sigma"))
    return Reference(values, mean, covariance.reshape(len(mean), len(mean)).contiguous())


def _frechet(fake: Features, real: Reference, extractor: str) -> Scores:
    sides = [
        {"mu": side.mean.numpy(), "sigma": side.covariance.numpy()}
        for side in (summarise(fake.values), real)
    ]
    distance = metric_fid.fid_statistics_to_metric(*sides, False)[metric_fid.KEY_METRIC_FID]
    # Rounding can take the distance between equal sets a hair below zero.
    return {"fid" if extractor == "inception" else f"fd_{extractor}": max(distance, 0.0)}


def _kernel(fake: Features, real: Reference, extractor: str) -> Scores:
    size = min(1000, len(fake.values), len(real.values))
    found = metric_kid.kid_features_to_metric(
        fake.values, real.values, kid_subset_size=size, verbose=False
    )
    return {
        "kid" if extractor == "inception" else f"kd_{extractor}": found[
            metric_kid.KEY_METRIC_KID_MEAN
        ]
    }


def _inception_score(fake: Features, real: Reference, extractor: str) -> Scores:
    found = metric_isc.isc_features_to_metric(fake.logits)
    return {"inception_score": found[metric_isc.KEY_METRIC_ISC_MEAN]}


def _precision_recall(fake: Features, real: Reference, extractor: str) -> Scores:
    found = metric_prc.prc_features_to_metric(
        fake.values, real.values, save_cpu_ram=True, prc_batch_size=_DISTANCE_ROWS, verbose=False
    )
    suffix = "" if extractor == "inception" else f"_{extractor}"
    return {name + suffix: found[name] for name in ("precision", "recall")}


def coverage(fake: Tensor, real: Tensor) -> float:
    """The share of reals that have a sample nearer than their fifth neighbour (Naeem et al.)."""
    covered = [
        torch.cdist(rows, fake).amin(1) < torch.cdist(rows, real).kthvalue(6).values
        for rows in real.split(_DISTANCE_ROWS)
    ]
    return torch.cat(covered).double().mean().item()


def _coverage(fake: Features, real: Reference, extractor: str) -> Scores:
    name = "coverage" if extractor == "inception" else f"coverage_{extractor}"
    return {name: coverage(fake.values, real.values)}


def _modes(fake: Features, real: Reference, extractor: str) -> Scores:
    count, channels, classes = fake.logits.shape
    confidence, digits = fake.logits.softmax(2).max(2)
    shares = digits.unique(dim=0, return_counts=True)[1].double() / count
    kl = (shares * (shares * classes**channels).log()).sum()
    return {"kl": kl.item(), "modes": len(shares), "confidence": confidence.mean().item()}


def _wasserstein(fake: Features, real: Reference, extractor: str) -> Scores:
    return {"wasserstein_1": float(wasserstein_distance(fake.values[:, 0], real.values[:, 0]))}


class Metric(NamedTuple):
    compute: Callable[[Features, Reference, str], Scores]
    """Its first score ranks checkpoints."""
    usual_samples: int = 10_000
    higher_is_better: bool = False
    needs_reference: bool = True


METRICS = {
    "fid": Metric(_frechet),
    "kid": Metric(_kernel, usual_samples=1000),
    "inception_score": Metric(_inception_score, higher_is_better=True, needs_reference=False),
    "precision_recall": Metric(_precision_recall, higher_is_better=True),
    "coverage": Metric(_coverage, higher_is_better=True),
    "modes": Metric(_modes, usual_samples=25_600, needs_reference=False),
    "wasserstein_1": Metric(_wasserstein),
}
