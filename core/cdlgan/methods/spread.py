"""The variance to which ChCD scales its frequencies."""

from torch import Tensor

# Identical reals have no variance, and frequencies scaled to that would see only noise. So it is
# taken as at least this share of the fakes' mean squared distance from them.
VARIANCE_FLOOR = 0.5


def floored_variance(of_real: Tensor, of_fake: Tensor) -> Tensor:
    """Both are mean squared distances from the reals' mean."""
    return of_real.maximum(VARIANCE_FLOOR * of_fake).clamp_min(1e-8)
