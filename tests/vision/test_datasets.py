import gzip
import io
import os
import pickle
import tarfile

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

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


def encoded(mode, value, kind):
    stream = io.BytesIO()
    Image.new(mode, (4, 3), value).save(stream, kind)
    return stream.getvalue()


def archived(path, files):
    with tarfile.open(path, "w:gz" if path.suffix == ".tgz" else "w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def test_flowers(tmp_path):
    images = {f"jpg/image_0000{n}.jpg": encoded("RGB", (10 * n,) * 3, "JPEG") for n in (1, 2, 3)}
    files = archived(tmp_path / "102flowers.tgz", images), tmp_path / "labels.mat", tmp_path / "sets.mat"
    savemat(files[1], {"labels": np.array([[77, 5, 102]], np.uint8)})
    savemat(files[2], {"tstid": [[3, 1]], "trnid": [[2]], "valid": [[1]]})
    train = datasets.Flowers(*files)
    assert [(image.getpixel((0, 0))[0], label.tolist()) for image, label in train] == [(30, [102]), (10, [77])]
    (train.data_path / "jpg/image_00002.jpg").unlink()  # as if unpacking had been interrupted
    image, label = datasets.Flowers(*files, "test", transforms.Transpose(), backend="cv2")[0]
    assert (image.shape, image.dtype, label.dtype, label.tolist()) == ((3, 3, 4), np.float32, np.int64, [5])
    with pytest.raises(ValueError, match="'train', 'valid' or 'test'"):
        datasets.Flowers(*files, "val")


def test_voc2012(tmp_path):
    files = {"ImageSets/Segmentation/trainval.txt": b"a\nb\n", "ImageSets/Segmentation/val.txt": b"b\n"}
    for name, kind in (("a", 4), ("b", 255)):
        files[f"JPEGImages/{name}.jpg"] = encoded("RGB", (50,) * 3, "JPEG")
        files[f"SegmentationClass/{name}.png"] = encoded("L", kind, "PNG")
    path = archived(tmp_path / "voc.tar", {f"VOCdevkit/VOC2012/{name}": data for name, data in files.items()})
    train = datasets.VOC2012(path, transform=transforms.Resize((2, 2)))
    assert [(image.size, mask.size, mask.getpixel((0, 0))) for image, mask in train] == [
        ((2, 2), (4, 3), 4),
        ((2, 2), (4, 3), 255),
    ]
    ((image, mask),) = datasets.VOC2012(path, "valid", backend="cv2")
    assert (image.shape, mask.dtype, mask.tolist()) == ((3, 4, 3), np.float32, [[255] * 4] * 3)
    with pytest.raises(ValueError, match=r"holds no file named .*train\.txt"):
        datasets.VOC2012(path, "test")
