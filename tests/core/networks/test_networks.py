from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from benchmarks import textbook
from cdlgan.formats.checkpoint import DataShape
from cdlgan.networks import build_discriminator, build_generator, convolution, winograd
from cdlgan.networks.layers import Linear
from cdlgan.specs.resolver import resolve_training

CASES = [
    (backbone, resolution, channels)
    for backbone in ("dcgan", "sngan", "adain", "unrolled")
    for resolution, channels in [(16, 1), (32, 3), (64, 1), (128, 3), (256, 3)]
]


def model_of(**model):
    return resolve_training({"dataset": "a", "recipe": "paper", "model": model}).model


def shaken(network):
    """Biases start at zero and gains at one, which would hide a misplaced one."""
    for parameter in network.double().parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return network


def assert_same_function(network, ours, tensors, theirs, x, tolerance=1e-9):
    torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=tolerance)
    probe = torch.randn_like(theirs)
    named = dict(network.named_parameters())
    got = torch.autograd.grad(ours, [x, *named.values()], probe)
    wanted = torch.autograd.grad(theirs, [x, *(tensors[name] for name in named)], probe)
    for name, mine, reference in zip(["input", *named], got, wanted, strict=True):
        assert (mine - reference).norm() <= 1e3 * tolerance * (reference.norm() + 1e-3), name


@pytest.mark.parametrize(("backbone", "resolution", "channels"), CASES)
def test_generator_equals_the_textbook(backbone, resolution, channels):
    torch.manual_seed(0)
    model = model_of(backbone=backbone, width=2, latent=5)
    network = shaken(build_generator(model, DataShape(resolution=resolution, channels=channels)))
    tensors, z = textbook.tensors_of(network), torch.randn(2, 5).double().requires_grad_()
    images = network(z)
    assert images.shape == (2, channels, resolution, resolution)
    assert_same_function(
        network, images, tensors, textbook.generate(backbone, tensors, z, resolution), z
    )


@pytest.mark.parametrize(("backbone", "resolution", "channels"), CASES)
def test_discriminator_equals_the_textbook(backbone, resolution, channels):
    torch.manual_seed(0)
    model = model_of(backbone=backbone, width=2)
    network = shaken(
        build_discriminator(model, DataShape(resolution=resolution, channels=channels))
    )
    tensors = textbook.tensors_of(network)
    x = torch.randn(2, channels, resolution, resolution).double().requires_grad_()
    assert_same_function(
        network, network(x).logits, tensors, textbook.discriminate(backbone, tensors, x), x
    )
    for name, u in network.named_buffers():
        if name.endswith(".u"):
            torch.testing.assert_close(u, tensors[name])


def test_standard_sngan_generator_equals_the_textbook_in_float32():
    """Wide enough for Winograd."""
    torch.manual_seed(0)
    network = build_generator(model_of(backbone="sngan"), DataShape(resolution=32, channels=3))
    tensors, z = textbook.tensors_of(network), torch.randn(4, 128).requires_grad_()
    assert_same_function(
        network, network(z), tensors, textbook.generate("sngan", tensors, z, 32), z, 1e-4
    )


@pytest.mark.parametrize(
    ("resolution", "g_channels", "d_channels"),
    [
        (32, [256, 256, 256], [128] * 4),
        (64, [512, 256, 128, 64], [64, 128, 256, 512, 1024]),
        (128, [1024, 512, 256, 128, 64], [64, 128, 256, 512, 1024, 1024]),
    ],
)
def test_sngan_has_the_standard_sizes(resolution, g_channels, d_channels):
    arguments = model_of(backbone="sngan"), DataShape(resolution=resolution, channels=3)
    with torch.device("meta"):
        networks = build_generator(*arguments), build_discriminator(*arguments)
    found = [
        [len(p) for name, p in n.named_parameters() if "conv2.weight" in name] for n in networks
    ]
    assert found == [g_channels, d_channels]


def test_spectral_norm_converges_to_the_largest_singular_value():
    torch.manual_seed(0)
    layer = Linear(7, 5, spectral=True)
    for _ in range(300):
        kernel = layer.kernel()
    assert torch.linalg.matrix_norm(kernel, 2).item() == pytest.approx(1, abs=1e-4)


def two_steps(x, weight, bias, resample):
    x = F.interpolate(x, scale_factor=2) if resample == "up" else x
    x = F.conv2d(x, weight, bias, padding=1)
    return F.avg_pool2d(x, 2) if resample == "down" else x


def assert_same_derivatives(fast, reference, shapes):
    torch.manual_seed(0)
    tensors = [torch.randn(shape) for shape in shapes]

    def derivatives(convolve, dtype):
        x, weight, bias = (tensor.to(dtype, copy=True).requires_grad_() for tensor in tensors)
        y = convolve(x, weight, bias)
        [slope] = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        return [y, slope, *torch.autograd.grad(slope.square().sum(), [x, weight, bias])]

    for got, wanted in zip(
        derivatives(fast, torch.float32), derivatives(reference, torch.float64), strict=True
    ):
        assert (got - wanted).norm() <= 1e-4 * wanted.norm()


FORMS = [convolution.conv3x3, *([winograd.conv3x3] if winograd.AVAILABLE else [])]


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=40)
@given(
    count=st.integers(1, 5),
    inputs=st.integers(1, 20),
    outputs=st.integers(1, 20),
    side=st.sampled_from([4, 8, 12]),
    resample=st.sampled_from([None, "up", "down"]),
)
def test_fast_convolutions_match_to_the_second_derivative(
    form, count, inputs, outputs, side, resample
):
    shapes = (count, inputs, side, side), (outputs, inputs, 3, 3), (outputs,)
    assert_same_derivatives(
        partial(form, resample=resample), partial(two_steps, resample=resample), shapes
    )


@settings(max_examples=20)
@given(
    features=st.integers(1, 20),
    channels=st.integers(1, 8),
    side=st.sampled_from([4, 6, 8]),
    size=st.sampled_from([3, 4]),
)
def test_thin_convolutions_match_to_the_second_derivative(features, channels, side, size):
    weight = (features, channels, size, size)
    down = partial(F.conv2d, stride=2, padding=1)
    up = partial(F.conv_transpose2d, stride=2, padding=1, output_padding=size % 2)
    assert_same_derivatives(
        convolution.strided, down, [(3, channels, side, side), weight, (features,)]
    )
    assert_same_derivatives(
        convolution.transposed, up, [(3, features, side, side), weight, (channels,)]
    )


@pytest.mark.skipif(not winograd.AVAILABLE, reason="needs x86")
def test_winograd_handles_a_last_chunk_that_is_smaller():
    torch.manual_seed(0)
    x, weight = torch.randn(7, 256, 32, 32), torch.randn(160, 256, 3, 3)
    assert winograd.suits(x, weight, None)
    wanted = two_steps(x, weight, None, None)
    assert (convolution.conv3x3(x, weight, None, None) - wanted).norm() <= 1e-4 * wanted.norm()
