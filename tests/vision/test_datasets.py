import gzip
import io
import os
import pickle
import tarfile

import numpy as np
import pytest
from PIL import Image

from oarlock.vision import datasets, image_load, transforms

RNG = np.random.default_rng(0)
DIGITS, LABELS = RNG.integers(0, 256, (3, 28, 28), np.uint8), np.array([7, 0, 3], np.uint8)


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def write_digits(folder, stem="train"):
    folder.mkdir(exist_ok=True)
    paths = folder / f"{stem}-images-idx3-ubyte.gz", folder / f"{stem}-labels-idx1-ubyte.gz"
    for path, array in zip(paths, (DIGITS, LABELS)):
        path.write_bytes(gzip.compress(idx(array)))
    return paths


def test_mnist_from_files(tmp_path):
    paths = write_digits(tmp_path)
    image, label = datasets.MNIST(*paths)[2]
    assert (image.mode, label.dtype, label.tolist()) == ("L", np.int64, [3])
    np.testing.assert_array_equal(image, DIGITS[2])
    assert [image.dtype for image, _ in datasets.MNIST(*paths, backend="cv2")] == [np.float32] * 3
    scaled, _ = datasets.MNIST(*paths, transform=transforms.Normalize([127.5], [127.5]))[0]
    np.testing.assert_allclose(scaled, DIGITS[:1] / 127.5 - 1, atol=1e-6)


def test_the_cache_is_used_without_a_download(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "DATA_HOME", str(tmp_path))
    write_digits(tmp_path / "fashion-mnist", "t10k")
    assert len(datasets.FashionMNIST(mode="test", download=False)) == 3
    with pytest.raises(FileNotFoundError, match="download=True"):
        datasets.FashionMNIST(download=False)


def test_wrong_files_are_named(tmp_path):
    images, labels = write_digits(tmp_path)
    with pytest.raises(ValueError, match="not an IDX file"):
        datasets.MNIST(labels, images)
    images.write_bytes(idx(DIGITS)[:-5])
    with pytest.raises(ValueError, match="holds 2347 bytes"):
        datasets.MNIST(images, labels)


def write_archive(path, batches):
    with tarfile.open(path, "w:gz") as archive:
        for name, batch in batches.items():
            data, member = pickle.dumps(batch, 2), tarfile.TarInfo(f"cifar/{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


@pytest.mark.parametrize(
    ("kind", "names", "key"),
    [(datasets.Cifar10, ["data_batch_2", "data_batch_1"], b"labels"), (datasets.Cifar100, ["train"], b"fine_labels")],
)
def test_cifar(tmp_path, kind, names, key):
    planes = RNG.integers(0, 256, (3, 32, 32), np.uint8)
    batches = {name: {b"data": planes.reshape(1, -1), key: [number]} for number, name in enumerate([*names, "meta"])}
    samples = list(kind(write_archive(tmp_path / "cifar.tar.gz", batches)))
    assert [label.tolist() for _, label in samples] == list(reversed(range(len(names))))
    np.testing.assert_array_equal(samples[0][0], planes.transpose(1, 2, 0))


def test_a_cifar_archive_may_hold_only_data(tmp_path):
    with pytest.raises(pickle.UnpicklingError, match="getcwd"):
        datasets.Cifar10(write_archive(tmp_path / "cifar.tar.gz", {"data_batch_1": os.getcwd}))


def test_folders(tmp_path):
    with pytest.raises(RuntimeError, match="no usable files"):
        datasets.ImageFolder(tmp_path)
    for name, red in [("dog/b.png", 3), ("dog/a.PNG", 2), ("cat/kittens/c.bmp", 1)]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (3, 2), (red, 0, 9)).save(tmp_path / name)
    (tmp_path / "dog/notes.txt").touch()
    labelled = datasets.DatasetFolder(tmp_path, transform=lambda image: image.getpixel((0, 0))[0])
    assert (labelled.classes, list(labelled)) == (["cat", "dog"], [(1, 0), (2, 1), (3, 1)])
    assert [image.size for (image,) in datasets.ImageFolder(tmp_path, extensions=[".bmp"])] == [(3, 2)]
    assert image_load(tmp_path / "dog/b.png", "cv2")[0, 0].tolist() == [9, 0, 3]
