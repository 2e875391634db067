"""Built-in datasets, and `load_dataset`."""

import hashlib
import os
import pickle
import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from cdlgan.data import build_built_in, load_dataset
from cdlgan.errors import DatasetError, SpecError
from cdlgan.formats.dataset import Dataset
from tests.core.data.helpers import (
    encoded,
    everything,
    idx,
    labelled,
    lanczos,
    names_in,
    noise,
    pairs,
    same_images,
    tarred,
    write,
)


@pytest.fixture
def load(tmp_path):
    return partial(load_dataset, cache=tmp_path / "cache")


def test_digits_are_scikit_learns(load):
    from sklearn.datasets import load_digits

    digits = load_digits()
    expected = [lanczos(np.rint(image / 16 * 255).astype(np.uint8), 16) for image in digits.images]
    dataset = load("digits")
    assert everything(dataset).shape == (1797, 16, 16, 1)
    assert labelled(dataset) == pairs(expected, digits.target)
    assert everything(load("Digits", resolution=32, subset=10)).shape == (10, 32, 32, 1)


def test_the_gaussian_is_fixed_and_normal(load, tmp_path):
    from scipy.stats import kstest

    dataset = load("gaussian-1d")
    draws = everything(dataset)
    assert (draws.shape, draws.dtype) == ((100_000, 1, 1, 1), np.float32)
    assert kstest(draws.ravel(), "norm").pvalue > 0.05
    assert dataset.is_intact()
    assert build_built_in("gaussian-1d", tmp_path / "again").sha256 == dataset.info.sha256


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Points torchvision at a folder that is served on loopback."""
    from torchvision import datasets

    served = tmp_path / "served"
    served.mkdir()
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(datasets.MNIST, "mirrors", [url])
    monkeypatch.setattr(datasets.FashionMNIST, "mirrors", [url])
    monkeypatch.setattr(datasets.CIFAR10, "url", url + datasets.CIFAR10.filename)
    yield served
    server.shutdown()
    server.server_close()


def md5(data):
    return hashlib.md5(data).hexdigest()


@pytest.mark.parametrize(
    ("name", "kind", "last"),
    [("mnist", "MNIST", "9"), ("fashion-mnist", "FashionMNIST", "9 Ankle boot")],
)
def test_a_fetched_set_equals_its_files_imported(
    load, imported, mirror, monkeypatch, name, kind, last
):
    files = {}
    for split, count in (("train", 30), ("t10k", 10)):
        files[f"{split}-images-idx3-ubyte.gz"] = idx(noise(count, 28, 28, seed=count))
        files[f"{split}-labels-idx1-ubyte.gz"] = idx(np.arange(count) % 10)
    write(mirror, files)
    monkeypatch.setattr(
        f"torchvision.datasets.{kind}.resources", [(n, md5(data)) for n, data in files.items()]
    )
    info = load(name).info
    assert (info.images, info.resolution, info.classes[-1]) == (30, 32, last)
    assert info.sha256 == imported(files).info.sha256
    assert load(name, split="test").info.sha256 == imported(files, split="test").info.sha256


def test_cifar_is_fetched(load, mirror, monkeypatch):
    from torchvision.datasets import CIFAR10

    images = noise(4, 32, 32, 3)
    batch = pickle.dumps(
        {"data": images.transpose(0, 3, 1, 2).reshape(4, -1), "labels": [0, 1, 1, 0]}
    )
    meta = pickle.dumps({"label_names": ["airplane", "automobile"]})
    archive = tarred(
        {f"{CIFAR10.base_folder}/batch": batch, f"{CIFAR10.base_folder}/batches.meta": meta}, "gz"
    )
    write(mirror, {CIFAR10.filename: archive})
    monkeypatch.setattr(CIFAR10, "tgz_md5", md5(archive))
    monkeypatch.setattr(CIFAR10, "train_list", [["batch", md5(batch)]])
    monkeypatch.setattr(CIFAR10, "test_list", [])
    monkeypatch.setitem(CIFAR10.meta, "md5", md5(meta))
    assert labelled(load("cifar10")) == pairs(
        images, ["airplane", "automobile", "automobile", "airplane"]
    )


@pytest.mark.parametrize("name", ["mnist", "cifar10"])
def test_a_failed_download_gives_the_mend(mirror, tmp_path, name):
    with pytest.raises(DatasetError, match=f"404.*cdlgan datasets add {name} PATH"):
        build_built_in(name, tmp_path / "sets" / name)
    assert names_in(tmp_path / "sets") == []


def test_a_silent_server_is_given_up(mirror, tmp_path, monkeypatch):
    monkeypatch.setattr("cdlgan.data.built_in.DOWNLOAD_SILENCE_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        monkeypatch.setattr("torchvision.datasets.MNIST.mirrors", [url])
        with pytest.raises(DatasetError, match="timed out"):
            build_built_in("mnist", tmp_path / "mnist")


def test_the_cache_is_used_and_never_stale(load, tmp_path):
    first, second = noise(2, 16, 16, 3)
    file = write(tmp_path / "photos", {"a.bmp": encoded(first, "BMP")}) / "a.bmp"
    assert same_images(load(file.parent), [first])
    assert same_images(load(str(file.parent)), [first])
    assert len(names_in(tmp_path / "cache/datasets")) == 1
    before = file.stat()
    file.write_bytes(encoded(second, "BMP"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert same_images(load(file.parent), [second])
    write(file.parent, {"b.png": encoded(first)})
    assert same_images(load(file.parent), [first, second])
    assert load(file.parent, resolution=32).info.resolution == 32


def zero_the_end(file):
    file.write_bytes(file.read_bytes()[:-16] + bytes(16))


@pytest.mark.parametrize("file", ["images-00000.npy", "labels.npy", "dataset.json"])
@pytest.mark.parametrize("damage", [os.unlink, partial(os.truncate, length=40), zero_the_end])
def test_a_damaged_cache_entry_is_rebuilt(load, tmp_path, file, damage):
    images = noise(3, 16, 16, 3)
    load(images, labels=[0, 1, 2])
    damage(next(tmp_path.glob(f"cache/datasets/*/{file}")))
    assert labelled(load(images, labels=[0, 1, 2])) == pairs(images, "012")


def test_the_cache_drops_what_was_used_least_recently(load, tmp_path, monkeypatch):
    def held():
        return {Dataset.open(entry).info.sha256 for entry in tmp_path.glob("cache/datasets/*")}

    a, b, c = noise(3, 20, 16, 16, 3)
    monkeypatch.setattr("cdlgan.data.cache.MAX_CACHE_BYTES", 2.5 * a.nbytes)
    first, dropped = load(a), load(b)
    for entry in tmp_path.glob("cache/datasets/*"):
        os.utime(entry, (0, 0))
    load(a)
    assert {first.info.sha256, load(c).info.sha256} == held()
    assert same_images(dropped, b)
    monkeypatch.setattr("cdlgan.data.cache.MAX_CACHE_BYTES", 1)
    assert {load(b).info.sha256} == held()


def test_an_array(load):
    images = noise(3, 16, 16, 3)
    assert labelled(load(images, labels=["b", "a", "b"])) == pairs(images, "bab")
    images[0] = 0
    assert same_images(load(images), images)
    assert same_images(load(images[:, ::-1]), images[:, ::-1])


def test_a_stored_folder_opens_as_it_is_or_is_imported_again(load, tmp_path):
    info = build_built_in("digits", tmp_path / "stored")
    assert load(tmp_path / "stored").info == load(tmp_path / "stored", resolution=16).info == info
    assert not (tmp_path / "cache").exists()
    fewer = load(tmp_path / "stored", subset=50)
    assert labelled(fewer) == labelled(load("digits", subset=50))


def test_a_damaged_stored_folder_is_refused(load, tmp_path):
    build_built_in("digits", tmp_path / "stored")
    zero_the_end(tmp_path / "stored/images-00000.npy")
    with pytest.raises(DatasetError, match="no longer has its hash"):
        load(tmp_path / "stored")
    np.save(tmp_path / "stored/labels.npy", np.arange(5))
    with pytest.raises(DatasetError, match="not a whole dataset"):
        Dataset.open(tmp_path / "stored")


def test_mistakes_get_the_mend(load):
    with pytest.raises(DatasetError, match="Did you mean 'digits'"):
        load("digts")
    with pytest.raises(SpecError, match="Did you mean 'resolution'"):
        load("digits", resolutoin=32)
    for given, nearest in ((28, 32), (100, 128), (178, 128), (1024, 512), (4, 16)):
        with pytest.raises(SpecError, match=f"nearest that they can is {nearest};"):
            load("digits", resolution=given)
