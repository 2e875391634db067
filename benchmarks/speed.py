"""The speed table: `python -m benchmarks.speed [--device cuda] [ROW ...]`."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import torch
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import ours, peer, ranks, scoring, textbook, textbook_photo
from benchmarks.harness import Work, interleave, report
from benchmarks.inception_weights import write_seeded_weights
from cdlgan.formats.checkpoint import DataShape
from cdlgan.networks import build_discriminator, build_generator, pretrained, winograd
from cdlgan.runtime.device import pick_precision
from cdlgan.specs.backbones import BACKBONES

Options = argparse.Namespace


def _steps(options: Options, on_cpu: int = 1) -> int:
    """Enough steps in a round to dwarf the timer."""
    return on_cpu if options.device == "cpu" else 20


def sngan(resolution: int, options: Options) -> None:
    device, steps = options.device, _steps(options)
    batch_size = options.batch_size if resolution > 32 else peer.BATCH_SIZE
    theirs = partial(peer.training, "sngan", resolution, device, steps, batch_size=batch_size)
    paper = partial(ours.training, resolution, device, steps, recipe="paper", batch_size=batch_size)
    contestants = {"plain": partial(paper, method="plain"), "peer": theirs}
    if resolution == 32:
        contestants["Siamese CDL"] = partial(paper, method="cdl")
    # Without native bfloat16, autocast only slows the peer.
    if pick_precision("auto", torch.device(device)) == "bfloat16":
        contestants["bfloat16"] = partial(paper, method="plain", precision="bfloat16")
        contestants["autocast peer"] = partial(theirs, autocast=True)
    if device == "cuda":
        contestants["compiled peer"] = partial(theirs, autocast=True, compiled=True)
    times = interleave(contestants, options.rounds)
    rivals = [("bfloat16", name) for name in contestants if name.endswith("peer")]
    for mine, beside in [("plain", "peer"), ("Siamese CDL", "peer"), *rivals]:
        if mine in times:
            report(f"SNGAN-{resolution}, batch {batch_size}", times, mine, beside)


def wgan_gp(options: Options) -> None:
    device, steps = options.device, _steps(options)
    contestants = {
        "ours": partial(ours.training, 32, device, steps, recipe="paper", method="wgan-gp"),
        "peer": partial(peer.training, "wgan_gp", 32, device, steps),
    }
    report("WGAN-GP-32", interleave(contestants, options.rounds), "ours", "peer")


def _textbook_loop(backbone: str, resolution: int, device: str, steps: int) -> Work:
    spec, shape = (
        ours.resolved(model={"backbone": backbone}),
        DataShape(resolution=resolution, channels=3),
    )
    networks = build_generator(spec.model, shape), build_discriminator(spec.model, shape)
    step = textbook.hinge_training(
        backbone, *(textbook.tensors_of(network.to(device)) for network in networks)
    )
    real = torch.rand(spec.batch_size, 3, resolution, resolution, device=device) * 2 - 1

    def work() -> None:
        for _ in range(steps):
            step(real, *torch.randn(2, spec.batch_size, spec.model.latent, device=device))
        if device == "cuda":
            torch.cuda.synchronize()

    return work


def _best_multiply_rate(device: str) -> float:
    """Of BLAS and of the convolution library, whichever multiplies matrices faster here."""
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    side = 8192 if device == "cuda" else 1024
    a, b = (torch.randn(rows, side, device=device, dtype=dtype) for rows in (16 * side, side))
    as_image = a.view(1, -1, 64, side).permute(0, 3, 1, 2)
    seconds = []
    for multiply in [lambda: a @ b, lambda: F.conv2d(as_image, b[..., None, None])] * 4:
        started = time.perf_counter()
        multiply()[0, 0].flatten()[0].item()
        seconds.append(time.perf_counter() - started)
    return 2 * 16 * side**3 / min(seconds)


def beside_textbook(backbone: str, resolution: int, options: Options) -> None:
    device, steps = (
        options.device,
        _steps(options, 5 if backbone == "dcgan" and resolution == 32 else 1),
    )
    model = {**BACKBONES[backbone].defaults, "backbone": backbone, "overshoot": 0, "d_gain": 1}
    fields = {"method": "plain", "model": model, "optimizer": {"name": "adam"}, "ema": None}
    contestants = {
        "ours": partial(ours.training, resolution, device, steps, **fields),
        "textbook": partial(_textbook_loop, backbone, resolution, device, steps),
    }
    times = interleave(contestants, options.rounds, warmups=2)
    # Counted in the direct forms, with resampling folded in, since torch cannot see into the other.
    gan = ours.build(resolution, device, **fields)
    with FlopCounterMode(display=False) as counter, mock.patch.object(winograd, "AVAILABLE", False):
        gan.step(0)
    rate = counter.get_total_flops() * steps / statistics.median(times["ours"])
    note = f"{rate / _best_multiply_rate(device):.0%} of the matrix-multiply rate"
    report(f"{backbone}-{resolution}, {steps} steps", times, "ours", "textbook", note)


# A CPU's sizes at 64 px. Both sides take the plain method, with Adam and no augmentation.
_PHOTO = {
    "method": "plain",
    "model": {
        "width": 16,
        "options": {"max_channels": 256},
        "d_options": {"max_channels": 256, "feature_side": 64},
    },
    "optimizer": {"name": "adam"},
    "anchor_steps": 0,
    "ema": None,
}


def _textbook_photo_loop(device: str, steps: int) -> Work:
    gan = ours.build(64, device, **_PHOTO)
    network = pretrained.load(gan.spec.model.d_options.features).to(device)
    g, d = map(textbook.tensors_of, (gan.generator, gan.discriminator))
    z = torch.randn(gan.spec.batch_size, gan.spec.model.latent, device=device)
    with torch.no_grad():
        images = textbook_photo.generate(g, z)
        heads = textbook_photo.discriminate(
            d, images, textbook_photo.frozen_maps(d, network, images)
        )
        logits = sum(weight * each.flatten(1).mean(1) for weight, each in heads)
        wanted = gan.discriminator(gan.generator(z)).logits[:, 0]
    assert (logits - wanted).norm() < 0.01 * wanted.norm(), "The two are not the same networks."
    step = textbook_photo.hinge_training(g, d, network)

    def work() -> None:
        for _ in range(steps):
            step(images, torch.randn_like(z))
        if device == "cuda":
            torch.cuda.synchronize()

    return work


def photo(options: Options) -> None:
    steps = _steps(options, 4)
    contestants = {
        "ours": partial(ours.training, 64, options.device, steps, **_PHOTO),
        "textbook": partial(_textbook_photo_loop, options.device, steps),
    }
    report(f"photo-64, {steps} steps", interleave(contestants, options.rounds), "ours", "textbook")


def cdl_cost(options: Options) -> None:
    for backbone, width, steps in [("dcgan", 16, 30), ("dcgan", 64, 5), ("sngan", 64, 2)]:
        default = partial(
            ours.training,
            32,
            options.device,
            _steps(options, steps),
            model={"backbone": backbone, "width": width},
        )
        contestants = {method: partial(default, method=method) for method in ("plain", "cdl")}
        contestants["plain with Adam"] = partial(
            default, method="plain", optimizer={"name": "adam"}
        )
        times = interleave(contestants, 3 * options.rounds)
        report(f"cdl's cost, {backbone} of width {width}", times, "plain", "cdl")
        report(f"Muon's cost, {backbone} of width {width}", times, "plain with Adam", "plain")


def sampling(options: Options) -> None:
    contestants = {
        name: partial(side.sampling, options.samples, options.device)
        for name, side in (("ours", ours), ("peer", peer))
    }
    report(
        f"Sampling {options.samples:,} images",
        interleave(contestants, options.rounds, warmups=0),
        "ours",
        "peer",
    )


def inception(options: Options) -> None:
    count = options.images
    with tempfile.TemporaryDirectory() as folder:
        weights = write_seeded_weights(Path(folder, "inception.pth"))
        for label, pair in (
            ("Inception features", scoring.FEATURES),
            ("A repeated FID", scoring.REPEATED_FID),
        ):
            contestants = {
                name: partial(side, weights, count, options.device)
                for name, side in zip(("ours", "torch-fidelity"), pair, strict=True)
            }
            report(
                f"{label}, {count:,} images",
                interleave(contestants, options.rounds, warmups=0),
                "ours",
                "torch-fidelity",
            )


def two_ranks(options: Options) -> None:
    for backbone, width, steps in [("dcgan", 16, 40), ("dcgan", 64, 6), ("sngan", 64, 3)]:
        contestants = {
            name: partial(
                ranks.training, count, steps, model={"backbone": backbone, "width": width}
            )
            for name, count in (("2 ranks", 2), ("1 rank", 1))
        }
        report(
            f"DDP on the CPU, {backbone} of width {width}",
            interleave(contestants, options.rounds),
            "2 ranks",
            "1 rank",
        )


ROWS: dict[str, Callable[[Options], None]] = {
    **{f"sngan-{resolution}": partial(sngan, resolution) for resolution in (32, 64, 128)},
    "wgan-gp": wgan_gp,
    "dcgan-32": partial(beside_textbook, "dcgan", 32),
    "dcgan-64": partial(beside_textbook, "dcgan", 64),
    "adain": partial(beside_textbook, "adain", 32),
    "photo": photo,
    "cdl": cdl_cost,
    "sampling": sampling,
    "inception": inception,
    "ddp": two_ranks,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of: {', '.join(ROWS)}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=64, help="of SNGAN-64 and -128")
    parser.add_argument("--samples", type=int, default=10_000, help="images to sample")
    parser.add_argument("--images", type=int, default=256, help="images in each set for Inception")
    options = parser.parse_args()
    print(f"torch {torch.__version__}, {options.device}, {torch.get_num_threads()} threads")
    for row in options.rows or ROWS:
        ROWS[row](options)


if __name__ == "__main__":
    main()
