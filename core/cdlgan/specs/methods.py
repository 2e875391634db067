"""The registry of methods, with the built-in ones and their options."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from cdlgan.specs.base import Integer, Number, Spelled, Weight
from cdlgan.specs.registry import Options, Registry, lazily

FrequencyLaw = Annotated[Literal["unit", "dimension", "features"], Spelled]


class TwinOptions(Options):
    gamma: Number = Field(default=0.05, gt=0, le=1)
    """The twin of a latent z is (1 + gamma)·z."""
    siamese: bool = False
    """Give every latent a twin, and set both fakes against the reals in the base loss."""


class CocdOptions(TwinOptions):
    cocd_form: Annotated[Literal["bounded", "literal"], Spelled] = "bounded"
    """`bounded` adds weight / r to G's loss. `literal` adds −weight·r, as published."""
    cocd_weight: Weight = 0.1
    """The weight of CoCD in G's loss."""
    twin_every: Integer = Field(default=8, ge=1, le=4096)
    """Without `siamese`, one latent in this many has a twin."""


class ChcdOptions(TwinOptions):
    frequencies: Integer = Field(default=64, ge=1, le=4096)
    """How many frequencies t the characteristic functions are compared at."""
    chcd_d_weight: Weight = 10
    """The weight of ChCD in D's loss."""
    chcd_d_law: FrequencyLaw = "dimension"
    """t ~ N(0, I) for `unit`; over √d for `dimension`; over the reals' spread for `features`."""
    chcd_d_scale: Number = Field(default=1, gt=0, le=1e6)
    """Multiplies D's frequencies."""
    chcd_g_weight: Weight = 10
    """The weight of ChCD in G's loss."""
    chcd_g_law: FrequencyLaw = "features"
    """The law of G's frequencies."""
    chcd_g_scale: Number = Field(default=1, gt=0, le=1e6)
    """Multiplies G's frequencies."""
    chcd_pixel_weight: Weight = 0
    """The weight in G's loss of ChCD on the pixels of 16 px copies of the images."""
    chcd_feature_weight: Weight = 0
    """The weight in G's loss of ChCD on the features of D's frozen network, if it has one."""
    density_weight: Weight = 0
    """The weight in G's loss of the log ratio of the fakes' kernel density to the reals'."""


class CdlOptions(CocdOptions, ChcdOptions):
    pass


class PenaltyOptions(Options):
    penalty_weight: Weight = 10
    """The weight of the gradient penalty."""


class IcrOptions(Options):
    real_weight: Weight = 10
    """Consistency of D between reals and their transforms."""
    fake_weight: Weight = 10
    """Consistency of D between fakes and their transforms."""
    latent_d_weight: Weight = 20
    """Consistency of D between the fakes of nearby latents."""
    latent_g_weight: Weight = 0.5
    """G's reward for moving the fakes of nearby latents apart."""
    latent_noise: Number = Field(default=0.05, gt=0, le=1)
    """The standard deviation of the step to a nearby latent."""
    shift: Number = Field(default=0.125, ge=0, le=0.5)
    """The largest shift, as a share of the side."""
    flip: bool | None = None
    """Mirror at random. By default only colour pictures are mirrored, never stacked digits."""


class CfdOptions(PenaltyOptions):
    critic_outputs: Integer | None = Field(default=None, ge=1, le=1024)
    """How many values the critic gives. By default 10 for grey pictures, otherwise 32."""
    frequencies: Integer = Field(default=8, ge=1, le=4096)
    """How many frequencies the characteristic functions are compared at."""
    ranking_weight: Weight = 16
    """The weight of the term that keeps the critic higher on reals than on fakes."""


class ModeSeekingOptions(Options):
    weight: Weight = 1
    """The weight of the mode-seeking term in G's loss."""


@dataclass(frozen=True)
class Method:
    terms: Callable[..., list[Any]]
    """From the spec and the data's shape to the `LossTerm`s that it adds to the base loss."""
    options: type[Options] = Options
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Spec values that win over the recipe's. A `loss` of None means that it brings its own."""
    needs_images: bool = False
    penalises_gradients: bool = False
    """Its penalty is per sample, which BatchNorm in D would break."""


_UNNORMALISED = {"spectral_norm": False, "d_batch_norm": False}
_CDL = lazily("cdlgan.methods.cdl:terms")

_BUILT_IN = {
    "plain": Method(lambda spec, shape: []),
    "cocd": Method(_CDL, CocdOptions),
    "chcd": Method(_CDL, ChcdOptions),
    "cdl": Method(_CDL, CdlOptions),
    "wgan-gp": Method(
        lazily("cdlgan.methods.wgan_gp:terms"),
        PenaltyOptions,
        defaults={"loss": "wasserstein", "model": _UNNORMALISED},
        penalises_gradients=True,
    ),
    "icr": Method(lazily("cdlgan.methods.icr:terms"), IcrOptions, needs_images=True),
    "cfd": Method(
        lazily("cdlgan.methods.cfd:terms"),
        CfdOptions,
        defaults={
            "loss": None,
            "model": _UNNORMALISED,
            "optimizer": {"name": "rmsprop", "g_lr": 5e-5, "d_lr": 5e-5},
        },
        penalises_gradients=True,
    ),
    "mode-seeking": Method(lazily("cdlgan.methods.mode_seeking:terms"), ModeSeekingOptions),
}
METHODS = Registry("method", Method, _BUILT_IN)
