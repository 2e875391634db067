"""Values that are not 8-bit get one scale for the whole dataset."""

import imagecodecs
import numpy as np
import pytest

from cdlgan.errors import SpecError
from cdlgan.specs import validate
from cdlgan.specs.imports import ImportOptions
from tests.core.data.helpers import encoded, everything, noise, noted, npy, same_images, tiff


def frames(values, dtype, save=tiff, channels=()):
    suffix = "npy" if save is npy else "tif"
    return {
        f"{i}.{suffix}": save(np.full((32, 32, *channels), value, dtype))
        for i, value in enumerate(values)
    }


def levels_of(dataset):
    return sorted(everything(dataset)[:, 0, 0, 0].tolist())


@pytest.mark.parametrize("save", [tiff, npy])
@pytest.mark.parametrize(
    ("dtype", "values", "levels"),
    [
        ("u2", [3, 200], [3, 200]),
        ("u2", [200, 1023], [50, 255]),
        (">u2", [200, 3000], [12, 187]),
        ("u2", [200, 16383], [3, 255]),
        ("u2", [1000, 20_000], [4, 78]),
        ("u4", [200, 4095], [12, 255]),
        ("i1", [-128, -1, 0, 127], [0, 127, 128, 255]),
        ("i2", [-1000, 0, 3000], [0, 64, 255]),
        ("i2", [-20_000, 32767], [50, 255]),
        ("f4", [0, 0.9, 128, 255], [0, 1, 128, 255]),
        ("f2", [0.2, 1], [51, 255]),
        ("f8", [-1, 0.2, 0.6], [0, 153, 204]),
        ("f4", [-0.09, 0.2, 1.12], [0, 51, 255]),
        ("f4", [-1.2, 0.2, 1.2], [0, 153, 255]),
        ("f4", [-18, 100, 277], [0, 100, 255]),
        ("f4", [200, 4095], [12, 255]),
    ],
)
def test_one_scale_from_what_the_set_holds(imported, save, dtype, values, levels):
    dataset = imported(frames(values, dtype, save))
    assert levels_of(dataset) == levels
    assert noted(dataset, "as white")


@pytest.mark.parametrize("save", [tiff, imagecodecs.png_encode, imagecodecs.jpeg2k_encode])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_12_bits_in_16_in_any_format(imported, save, channels):
    assert levels_of(imported(frames([200, 4095], "u2", save, channels))) == [12, 255]


def test_an_instruments_floats_may_have_any_range_and_gaps(imported):
    assert levels_of(imported(frames([-2, 0, 6, np.nan, -np.inf], "f4"))) == [0, 0, 0, 64, 255]
    assert levels_of(imported(frames([1e-4, 4e-4], "f4"))) == [64, 255]
    ground = np.int16([-9999, 1023, 200, 0]).repeat(8) * np.ones((32, 1), np.int16)
    source = tiff(ground, extratags=[(42113, "s", 0, "-9999")])
    assert everything(imported(source))[0, 0, ::8, 0].tolist() == [0, 255, 50, 0]


@pytest.mark.parametrize("save", [tiff, npy])
def test_the_levels_can_be_set(imported, save):
    files = frames([50, 300, 1100, 60_000], "f4", save)
    assert levels_of(imported(files, black_level=100, white_level=1100)) == [0, 51, 255, 255]


@pytest.mark.parametrize(
    "options",
    [
        {"black_level": 5},
        {"white_level": 0},
        {"background": "nope"},
        {"axes": "NHH"},
        {"classes_from": "none", "label_column": "a"},
    ],
)
def test_wrong_options_are_refused(options):
    with pytest.raises(SpecError):
        validate(ImportOptions, options)


def test_all_16_bits_and_8_bit_neighbours_are_read_as_ever(imported):
    colour = np.random.default_rng(0).integers(0, 2**16, (2, 32, 32, 3), np.uint16)
    colour[0] //= 50
    for save in tiff, imagecodecs.png_encode:
        files = {"dark": save(colour[0]), "bright": save(colour[1]), "8": encoded(noise(32, 32, 3))}
        assert same_images(imported(files), [*(colour >> 8).astype(np.uint8), noise(32, 32, 3)])


@pytest.mark.parametrize("bits", [12, 16])
def test_white_stays_white_in_jpeg_2000(shown, bits):
    white = np.full((32, 32, 3), 2**bits - 1, np.uint16)
    assert (shown(imagecodecs.jpeg2k_encode(white, bitspersample=bits)) == 255).all()


def test_the_scale_holds_across_decoder_processes(imported):
    files = {f"{i}.tif": tiff(np.full((512, 512), 100 * i, np.uint16)) for i in range(20)}
    assert levels_of(imported(files)) == [round(100 * i * 255 / 4095) for i in range(20)]
