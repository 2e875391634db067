"""Each loss term against NumPy, on linear networks whose every output is known in closed form."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from cdlgan.formats.checkpoint import DataShape
from cdlgan.methods import Update, build_terms
from cdlgan.methods.augment import Augment, augmented
from cdlgan.methods.draws import Draws, uniform
from cdlgan.methods.icr import flip_and_shift
from cdlgan.methods.update import UpdateContext
from cdlgan.networks import Discriminator, Head, Verdict
from cdlgan.ranks import Ranks
from cdlgan.training.gan import Objective
from cdlgan.training.optimizer import Optimizer
from tests.core.helpers import tiny_spec

N, LATENT, SIDE, FEATURES = 12, 5, 16, 7
PIXELS = 3 * SIDE * SIDE
CPU = torch.device("cpu")


class Case:
    """G(z) = tanh(Az), features = tanh(Bx), logits = Cv + c."""

    def __init__(self, player, real=None, **fields):
        torch.manual_seed(0)
        spec = tiny_spec(
            batch_size=N,
            d_steps=1,
            augment=[],
            model={"latent": LATENT, "spectral_norm": False},
            **fields,
        )
        self.terms = build_terms(spec, DataShape(resolution=SIDE, channels=3))
        g = nn.Sequential(
            nn.Linear(LATENT, PIXELS, False), nn.Tanh(), nn.Unflatten(1, (3, SIDE, SIDE))
        )
        body = [nn.Flatten(), nn.Linear(PIXELS, FEATURES, False), nn.Tanh()]
        d = Discriminator(
            body,
            FEATURES,
            max(term.critic_outputs for term in self.terms),
            spec.model,
            DataShape(resolution=SIDE, channels=3),
        )
        d.head.weight.data *= 4
        self.A, self.B, self.C = (
            m.weight.detach().double().numpy() for m in (g[0], body[1], d.head)
        )
        real = torch.rand(N, 3, SIDE, SIDE) * 2 - 1 if real is None else real
        context = UpdateContext(
            spec, g, d, Augment(spec, N), Draws(0, CPU), Ranks(CPU), bfloat16=False
        )
        self.update = Update(context, int(player == "g"), real)
        self.objective = Objective(
            Optimizer(dict(g.named_parameters()), spec.optimizer), self.terms
        )
        self.real, self.z = real.flatten(1).double().numpy(), self.update.latents.double().numpy()
        self.fake = self.G(self.z)

    def G(self, z):
        return np.tanh(z @ self.A.T)

    def features(self, x):
        return np.tanh(x @ self.B.T)

    def D(self, x):
        return self.features(x) @ self.C.T

    def drawn(self, purpose, *shape, **how):
        return self.update.draw(purpose, *shape, **how).double().numpy()

    def check(self, name, wanted):
        losses = self.objective(self.update)
        assert losses[name].item() == pytest.approx(wanted, rel=2e-4)
        *parts, whole = losses.values()
        assert whole.item() == pytest.approx(sum(parts).item())


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def psi_distance(real, fake, t):
    return np.mean(abs(np.exp(1j * real @ t).mean(0) - np.exp(1j * fake @ t).mean(0)) ** 2)


D_LOSSES = {
    "hinge": lambda r, f: np.maximum(0, 1 - r).mean() + np.maximum(0, 1 + f).mean(),
    "non-saturating": lambda r, f: -np.log(sigmoid(r)).mean() - np.log(1 - sigmoid(f)).mean(),
    "minimax": lambda r, f: -np.log(sigmoid(r)).mean() - np.log(1 - sigmoid(f)).mean(),
    "wasserstein": lambda r, f: f.mean() - r.mean(),
}
G_LOSSES = {
    "hinge": lambda f: -f.mean(),
    "non-saturating": lambda f: -np.log(sigmoid(f)).mean(),
    "minimax": lambda f: np.log(1 - sigmoid(f)).mean(),
    "wasserstein": lambda f: -f.mean(),
}


@pytest.mark.parametrize("loss", D_LOSSES)
def test_base_losses(loss):
    c = Case("d", method="wgan-gp", loss=loss)
    c.check("d_adversarial", D_LOSSES[loss](c.D(c.real), c.D(c.fake)))
    c = Case("g", method="wgan-gp", loss=loss)
    c.check("g_adversarial", G_LOSSES[loss](c.D(c.fake)))


@pytest.mark.parametrize("method", ["cocd", "chcd", "cdl"])
def test_siamese_pairs_set_both_fakes_against_the_reals(method):
    c = Case("d", recipe="paper", method=method)
    c.check(
        "d_adversarial", sum(D_LOSSES["hinge"](c.D(c.real), c.D(c.G(k * c.z))) for k in (1, 1.05))
    )
    c = Case("g", recipe="paper", method=method)
    c.check("g_adversarial", -c.D(c.fake).mean() - c.D(c.G(1.05 * c.z)).mean())


@pytest.mark.parametrize("every", [1, 5, 8, 100])
def test_bounded_cocd(every):
    c = Case("g", method="cocd", options={"twin_every": every, "gamma": 0.1, "cocd_weight": 0.3})
    z = c.z[::every]
    r = np.sqrt(((c.G(1.1 * z) - c.G(z)) ** 2).mean(1)) / np.sqrt(((0.1 * z) ** 2).mean(1))
    c.check("g_cocd", 0.3 / (r.mean() + 1e-5))


def test_literal_cdl():
    c = Case("g", recipe="paper-literal")
    r = np.linalg.norm(c.G(1.05 * c.z) - c.fake, axis=1) / np.linalg.norm(0.05 * c.z, axis=1)
    c.check("g_cocd", -10 * r.mean())
    assert "g_chcd" not in c.objective(c.update)
    c = Case("d", recipe="paper-literal")
    t = c.drawn("chcd", FEATURES, 64)
    c.check(
        "d_chcd",
        10 * sum(psi_distance(c.features(c.real), c.features(c.G(k * c.z)), t) for k in (1, 1.05)),
    )


def test_chcd_on_d():
    c = Case("d", method="chcd", options={"chcd_d_scale": 3, "frequencies": 9})
    t = 3 * c.drawn("chcd", FEATURES, 9) / np.sqrt(FEATURES)
    c.check("d_chcd", 10 * psi_distance(c.features(c.real), c.features(c.fake), t))


def test_chcd_on_g():
    c = Case("g", method="chcd", options={"chcd_g_weight": 7})
    real = c.features(c.real)
    t = c.drawn("chcd", FEATURES, 64) / np.sqrt(real.var(0).sum())
    c.check("g_chcd", 7 * psi_distance(real, c.features(c.fake), t))


def test_chcd_on_g_scales_to_the_fakes_when_the_reals_are_identical():
    identical = torch.rand(1, 3, SIDE, SIDE).repeat(N, 1, 1, 1)
    c = Case("g", identical, method="chcd", options={"chcd_g_weight": 10})
    real, fake = c.features(c.real), c.features(c.fake)
    t = c.drawn("chcd", FEATURES, 64) / np.sqrt(0.5 * ((fake - real) ** 2).sum(1).mean())
    c.check("g_chcd", 10 * psi_distance(real, fake, t))


def test_chcd_on_pixels_is_the_unbiased_chcd_over_many_frequencies():
    c = Case("g", method="chcd", options={"chcd_pixel_weight": 7})
    spread = max(c.real.var(0).sum(), 0.5 * ((c.fake - c.real.mean(0)) ** 2).sum(1).mean())
    t = 2 * np.random.default_rng(0).standard_normal((PIXELS, 20_000)) / np.sqrt(spread)
    real, fake = (np.exp(1j * x @ t).mean(0) for x in (c.real, c.fake))
    noise_of_the_means = (2 - abs(real) ** 2 - abs(fake) ** 2) / (N - 1)
    wanted = 7 * np.mean(abs(real - fake) ** 2 - noise_of_the_means)
    assert c.objective(c.update)["g_pixel_chcd"].item() == pytest.approx(wanted, rel=0.05)


def test_chcd_on_pixels_has_the_gradient_of_its_value():
    c = Case("g", method="chcd")
    # So near the reals that the variance's floor, which carries no gradient, is not reached.
    fake = (0.9 * c.update.real.flip(0)).double().requires_grad_()
    c.update.real = c.update.real.double()

    def loss(fake):
        c.update.fake = fake
        return c.terms[-1].generator_loss(c.update)

    assert torch.autograd.gradcheck(loss, fake, fast_mode=True)


def log_density_ratio(real, fake):
    """Both are parts × N × pixels."""
    from_centre = (((x - real.mean(1, keepdims=True)) ** 2).sum(2).mean() for x in (real, fake))
    spread = max(next(from_centre), 0.5 * next(from_centre))
    ratios = []
    for reals, fakes in zip(real, fake, strict=True):
        for index, x in enumerate(fakes):
            of_fakes, of_reals = (
                np.exp(-8 * ((x - others) ** 2).sum(1) / spread).mean()
                for others in (np.delete(fakes, index, 0), reals)
            )
            ratios.append(np.log(of_fakes / of_reals))
    return np.mean(ratios)


def test_density_compares_whole_images_and_each_channels_quarters():
    c = Case("g", method="chcd", options={"density_weight": 7})
    shifts = (c.drawn("quarters", 2, fill=uniform) * SIDE / 2).astype(int)

    def quarters(x):
        x = np.roll(x.reshape(N, 3, SIDE, SIDE), -shifts, (2, 3))
        parts = [part for half in np.split(x, 2, 2) for part in np.split(half, 2, 3)]
        return np.concatenate(parts, 1).reshape(N, 12, -1).swapaxes(0, 1)

    wholes = log_density_ratio(c.real[None], c.fake[None])
    c.check("g_density", 7 * (wholes + log_density_ratio(quarters(c.real), quarters(c.fake))))


def test_density_alone_spreads_collapsed_fakes_over_the_reals():
    greys = torch.linspace(-0.6, 0.6, N)
    c = Case("g", greys.view(N, 1, 1, 1).expand(N, 3, SIDE, SIDE), options={"density_weight": 1})
    levels = torch.linspace(0.5, 0.51, N).requires_grad_()
    optimizer = torch.optim.SGD([levels], 0.03)
    for _ in range(100):
        c.update.fake = levels.view(N, 1, 1, 1).expand_as(c.update.real)
        optimizer.zero_grad()
        c.terms[-1].generator_loss(c.update).backward()
        optimizer.step()
    assert (levels.sort().values - greys).abs().max() < 0.2


def penalty(c):
    share = c.drawn("between", N, 1, 1, 1, fill=uniform).reshape(N, 1)
    between = (1 - share) * c.real + share * c.fake
    gradient = ((1 - c.features(between) ** 2) * c.C.sum(0)) @ c.B
    return 10 * ((np.linalg.norm(gradient, axis=1) - 1) ** 2).mean()


@pytest.mark.parametrize("method", ["wgan-gp", "cfd"])
def test_gradient_penalty(method):
    c = Case("d", method=method)
    c.check("d_gradient_penalty", penalty(c))


@pytest.mark.parametrize(("player", "sign"), [("d", -1), ("g", 1)])
def test_cfd(player, sign):
    c = Case(player, method="cfd")
    sigma = np.linspace(0.5, 2, 32)[:, None]
    c.terms[0].log_scales.data = torch.tensor(np.log(sigma)).float()
    real, fake = c.D(c.real), c.D(c.fake)
    distance = psi_distance(real, fake, sigma * c.drawn("cfd", 32, 8)) / np.linalg.norm(sigma)
    ranking = np.maximum(0, fake.mean(0) - real.mean(0)).mean()
    c.check(f"{player}_cfd", sign * (np.sqrt(distance) - 16 * ranking))


def test_relativistic_loss_with_r1_and_r2():
    c = Case("d", method="plain", loss="relativistic", r1=3, r2=5)
    c.check("d_adversarial", -np.log(sigmoid(c.D(c.real) - c.D(c.fake))).mean())
    for name, gamma, x in (("d_r1", 3, c.real), ("d_r2", 5, c.fake)):
        gradient = ((1 - c.features(x) ** 2) * c.C[0]) @ c.B
        c.check(name, gamma / 2 * (gradient**2).sum(1).mean())
    c = Case("g", method="plain", loss="relativistic")
    c.check("g_adversarial", -np.log(sigmoid(c.D(c.fake) - c.D(c.real))).mean())


@given(seed=st.integers(0, 999), channels=st.sampled_from([1, 3]))
def test_differentiable_augmentation(seed, channels):
    torch.manual_seed(seed)
    images, chances = torch.rand(3, channels, 16, 16), torch.rand(3, 3, 3)
    got = augmented(images, ["colour", "translation", "cutout"], chances)
    for found, x, (colour, shift, hole) in zip(got, images.numpy(), chances.numpy(), strict=True):
        x = x + colour[0] - 0.5
        x = (x - x.mean(0)) * 2 * colour[1] + x.mean(0)
        x = (x - x.mean()) * (colour[2] + 0.5) + x.mean()
        top, left = (shift[:2] * 5).astype(int)
        x = np.pad(x, ((0, 0), (2, 2), (2, 2)))[:, top : top + 16, left : left + 16]
        row, column = (hole[:2] * 17).astype(int)
        x[:, max(0, row - 4) : row + 4, max(0, column - 4) : column + 4] = 0
        np.testing.assert_allclose(found, x, atol=1e-5)


def moved(images, chances, reach, flip):
    result = []
    for image, (down, across, mirror) in zip(images, chances, strict=True):
        side = image.shape[-1]
        image = image[..., ::-1] if flip and mirror < 0.5 else image
        padded = np.pad(image, ((0, 0), (reach, reach), (reach, reach)), "reflect")
        top, left = int(down * (2 * reach + 1)), int(across * (2 * reach + 1))
        result.append(padded[:, top : top + side, left : left + side])
    return np.stack(result)


@given(seed=st.integers(0, 999), reach=st.integers(0, 8), flip=st.booleans())
def test_flip_and_shift(seed, reach, flip):
    torch.manual_seed(seed)
    images, chances = torch.rand(4, 2, 16, 16), torch.rand(4, 3)
    got = flip_and_shift(images, chances, reach, flip)
    np.testing.assert_array_equal(got, moved(images.numpy(), chances.numpy(), reach, flip))


def test_icr():
    c = Case("d", method="icr")

    def inconsistency(x, purpose):
        other = moved(x.reshape(N, 3, SIDE, SIDE), c.drawn(purpose, N, 3, fill=uniform), 2, True)
        return ((c.D(x) - c.D(other.reshape(N, -1))) ** 2).mean()

    nearby = c.G(c.z + 0.05 * c.drawn("nearby", N, LATENT))
    latent = ((c.D(c.fake) - c.D(nearby)) ** 2).mean()
    c.check(
        "d_icr",
        10 * inconsistency(c.real, "move real")
        + 10 * inconsistency(c.fake, "move fake")
        + 20 * latent,
    )
    c = Case("g", method="icr")
    c.check("g_icr", -0.5 * ((c.fake - c.G(c.z + 0.05 * c.drawn("nearby", N, LATENT))) ** 2).mean())


@pytest.mark.parametrize(
    ("dataset", "channels", "flip"), [("a", 1, False), ("stacked:a", 3, False), ("a", 3, True)]
)
def test_icr_does_not_flip_digits(dataset, channels, flip):
    terms = build_terms(
        tiny_spec(method="icr", dataset=dataset), DataShape(resolution=32, channels=channels)
    )
    assert terms[-1].flip is flip


def test_mode_seeking():
    c = Case("g", method="mode-seeking")
    other = c.drawn("other", N, LATENT)
    assert not np.allclose(other, c.z)
    c.check(
        "g_mode_seeking", 1 / (abs(c.fake - c.G(other)).mean() / abs(c.z - other).mean() + 1e-5)
    )


@given(seed=st.integers(0, 2**32 - 1), step=st.integers(0, 10**8))
def test_a_draw_depends_only_on_seed_step_substep_and_purpose(seed, step):
    fresh, used = Draws(seed, CPU), Draws(seed, CPU)
    earlier = [used.get(*key, (6,), uniform).clone() for key in [(0, "b"), (1, "a"), (0, "a")]]
    for draws in (fresh, used):
        draws.move_to(step + 1)
    now = [used.get(*key, (6,), uniform) for key in [(0, "b"), (1, "a"), (0, "a")]]
    assert torch.equal(fresh.get(0, "a", (6,), uniform), now[-1])
    assert len(torch.stack(earlier + now).unique(dim=0)) == 6


class TwoHeads(nn.Module):
    def __init__(self, whole):
        super().__init__()
        self.whole = whole

    def forward(self, images):
        logits, features, _ = self.whole(images)
        return Verdict.of_heads([Head(logits), Head(3 * images[:, :1], 0.5)], features)


@pytest.mark.parametrize("loss", ["hinge", "relativistic"])
def test_base_losses_weigh_every_head_and_place(loss):
    c = Case("d", method="plain", loss=loss)
    context = c.update._context
    c.update._context = replace(context, discriminator=TwoHeads(context.discriminator))
    cost = D_LOSSES.get(loss, lambda r, f: -np.log(sigmoid(r - f)).mean())
    patches = [3 * x[:, : SIDE * SIDE] for x in (c.real, c.fake)]
    c.check("d_adversarial", cost(c.D(c.real), c.D(c.fake)) + 0.5 * cost(*patches))
    pooled = c.D(c.real)[:, 0] + 0.5 * patches[0].mean(1)
    np.testing.assert_allclose(c.update.real_verdict().logits.detach()[:, 0], pooled, atol=1e-5)
