"""What a discriminator gives."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor


class Head(NamedTuple):
    """One of several sets of logits."""

    logits: Tensor
    """N × outputs, or N × outputs × H × W for a logit at each place."""
    weight: float = 1


class Verdict(NamedTuple):
    """What D makes of a batch, in float32."""

    logits: Tensor
    """N × outputs. With several heads, their weighted sum, each averaged over its places."""
    features: Tensor
    """N × d: what D's last layer sees."""
    heads: tuple[Head, ...] = ()
    """Empty if `logits` is all that there is."""

    @classmethod
    def of_heads(cls, heads: Sequence[Head], features: Tensor) -> "Verdict":
        pooled = [weight * logits[..., None].flatten(2).mean(2) for logits, weight in heads]
        return cls(total(pooled), features, tuple(heads))

    def mean(self, cost: Callable[..., Tensor], *others: "Verdict") -> Tensor:
        """The mean cost of a logit, summed over heads. `cost` also takes those of `others`."""
        if not self.heads:
            return cost(self.logits, *(other.logits for other in others)).mean()
        sets = zip(self.heads, *(other.heads for other in others), strict=True)
        return total([each[0].weight * cost(*(h.logits for h in each)).mean() for each in sets])

    def split(self, sizes: list[int]) -> list["Verdict"]:
        tensors = (self.logits, self.features, *(head.logits for head in self.heads))
        weights = [head.weight for head in self.heads]
        return [
            Verdict(logits, features, tuple(map(Head, heads, weights)))
            for logits, features, *heads in zip(
                *(each.split(sizes) for each in tensors), strict=True
            )
        ]


def total(parts: list[Tensor]) -> Tensor:
    return sum(parts[1:], start=parts[0])
