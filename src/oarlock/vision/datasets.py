"""Common image datasets, from local files or downloaded into Paddle's cache."""

from __future__ import annotations

import gzip
import io
import math
import os
import pickle
import tarfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from oarlock.core.platform.files import scratch_folder
from oarlock.core.settings import settings
from oarlock.core.tensor import Array
from oarlock.io import Dataset
from oarlock.support.download import DATA_HOME, get_path_from_url
from oarlock.support.missing import module_getattr
from oarlock.vision.image import chosen_backend, from_pixels, get_image_backend, image_load

__all__ = ["MNIST", "VOC2012", "Cifar10", "Cifar100", "DatasetFolder", "FashionMNIST", "Flowers", "ImageFolder"]

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
_SERVER = "https://dataset.bj.bcebos.com"
File = str | os.PathLike[str]
Transform = Callable[[Any], Any] | None


def _located(given: File | None, address: str, md5: str, folder: str, download: bool) -> File:
    if given is not None:
        return given
    cached = Path(DATA_HOME, folder, Path(address).name)
    if not download and not cached.is_file():
        raise FileNotFoundError(f"{cached} does not exist: give the file's path, or set download=True")
    return get_path_from_url(address, str(cached.parent), md5, decompress=False) if download else cached


def _read_idx(path: File, rank: int) -> Array:
    """An array of bytes in the IDX format, compressed or not."""
    data = Path(path).read_bytes()
    if data.startswith(b"\x1f\x8b"):
        data = gzip.decompress(data)
    start = 4 + 4 * rank
    if not data.startswith(bytes([0, 0, 8, rank])) or len(data) < start:
        raise ValueError(f"{path} is not an IDX file of bytes in {rank} dimensions")
    shape = np.frombuffer(data, ">u4", rank, 4).tolist()
    if len(data) - start != math.prod(shape):
        raise ValueError(f"{path} declares the shape {shape} but holds {len(data) - start} bytes")
    return np.frombuffer(data, np.uint8, offset=start).reshape(shape)


class _InMemory(Dataset):
    """Labelled images that are all loaded at once."""

    images: Array
    labels: Array

    def __init__(self, mode: str, transform: Transform, backend: str | None) -> None:
        if mode.lower() not in ("train", "test"):
            raise ValueError(f"mode must be 'train' or 'test', not {mode!r}")
        self.mode, self.transform, self.backend = mode.lower(), transform, chosen_backend(backend)
        self.dtype = settings.default_dtype.numpy

    def __getitem__(self, idx: int) -> tuple[Any, Array]:
        pixels = self.images[idx]
        image = from_pixels(pixels if self.backend == "pil" else pixels.astype(self.dtype), self.backend)
        return image if self.transform is None else self.transform(image), np.array(self.labels[idx], np.int64)

    def __len__(self) -> int:
        return len(self.labels)


class MNIST(_InMemory):
    """Handwritten digits of 28 by 28 pixels. Each label is an array of one integer."""

    NAME = "mnist"
    URL_PREFIX = f"{_SERVER}/mnist/"
    TRAIN_IMAGE_URL, TRAIN_IMAGE_MD5 = f"{URL_PREFIX}train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"
    TRAIN_LABEL_URL, TRAIN_LABEL_MD5 = f"{URL_PREFIX}train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"
    TEST_IMAGE_URL, TEST_IMAGE_MD5 = f"{URL_PREFIX}t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"
    TEST_LABEL_URL, TEST_LABEL_MD5 = f"{URL_PREFIX}t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"

    def __init__(
        self,
        image_path: File | None = None,
        label_path: File | None = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(mode, transform, backend)
        if self.mode == "train":
            images, labels = (self.TRAIN_IMAGE_URL, self.TRAIN_IMAGE_MD5), (self.TRAIN_LABEL_URL, self.TRAIN_LABEL_MD5)
        else:
            images, labels = (self.TEST_IMAGE_URL, self.TEST_IMAGE_MD5), (self.TEST_LABEL_URL, self.TEST_LABEL_MD5)
        self.image_path = _located(image_path, *images, self.NAME, download)
        self.label_path = _located(label_path, *labels, self.NAME, download)
        self.images = _read_idx(self.image_path, 3)
        self.labels = _read_idx(self.label_path, 1).astype(np.int64)[:, None]
        if len(self.images) != len(self.labels):
            raise ValueError(f"there are {len(self.images)} images but {len(self.labels)} labels")


class FashionMNIST(MNIST):
    """Ten kinds of clothing, in the format of MNIST."""

    NAME = "fashion-mnist"
    URL_PREFIX = f"{_SERVER}/fashion_mnist/"
    TRAIN_IMAGE_URL, TRAIN_IMAGE_MD5 = f"{URL_PREFIX}train-images-idx3-ubyte.gz", "8d4fb7e6c68d591d4c3dfef9ec88bf0d"
    TRAIN_LABEL_URL, TRAIN_LABEL_MD5 = f"{URL_PREFIX}train-labels-idx1-ubyte.gz", "25c81989df183df01b3e8a0aad5dffbe"
    TEST_IMAGE_URL, TEST_IMAGE_MD5 = f"{URL_PREFIX}t10k-images-idx3-ubyte.gz", "bef4ecab320f06d8554ea6380940ec79"
    TEST_LABEL_URL, TEST_LABEL_MD5 = f"{URL_PREFIX}t10k-labels-idx1-ubyte.gz", "bb300cfdad3c16e7a12a480ee83cd310"


class _BatchUnpickler(pickle.Unpickler):
    """Builds only arrays and plain data, so that an archive cannot run code."""

    def find_class(self, module: str, name: str) -> object:
        is_array_part = module.split(".")[0] == "numpy" and name in ("ndarray", "dtype", "_reconstruct", "_frombuffer")
        if not is_array_part and (module, name) != ("_codecs", "encode"):
            raise pickle.UnpicklingError(f"a CIFAR batch has no use for {module}.{name}")
        return super().find_class(module, name)


class Cifar10(_InMemory):
    """Colour photographs of 32 by 32 pixels in ten classes, from the archive of Python batches."""

    _ARCHIVE = (f"{_SERVER}/cifar/cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a")
    _BATCHES: ClassVar = {"train": "data_batch", "test": "test_batch"}

    def __init__(
        self,
        data_file: File | None = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(mode, transform, backend)
        self.data_file = _located(data_file, *self._ARCHIVE, "cifar", download)
        prefix, found = self._BATCHES[self.mode], {}
        with tarfile.open(self.data_file) as archive:
            for member in archive:
                if Path(member.name).name.startswith(prefix) and (file := archive.extractfile(member)):
                    found[member.name] = _BatchUnpickler(file, encoding="bytes").load()
        if not found:
            raise ValueError(f"{self.data_file} holds no file named {prefix}*")
        batches = [found[name] for name in sorted(found)]
        self.images = np.concatenate([batch[b"data"] for batch in batches]).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        self.labels = np.concatenate([batch.get(b"fine_labels", batch.get(b"labels")) for batch in batches])


class Cifar100(Cifar10):
    """Like `Cifar10`, with a hundred classes."""

    _ARCHIVE = (f"{_SERVER}/cifar/cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85")
    _BATCHES: ClassVar = {"train": "train", "test": "test"}


class _Photographs(Dataset):
    """Images that are decoded as they are asked for."""

    _SPLITS: ClassVar[dict[str, str]]
    """Each mode's name in the dataset's own files."""

    def __init__(self, mode: str, transform: Transform, backend: str | None) -> None:
        if mode.lower() not in self._SPLITS:
            raise ValueError(f"mode must be 'train', 'valid' or 'test', not {mode!r}")
        self.mode, self.transform, self.backend = mode.lower(), transform, chosen_backend(backend)
        self.flag, self.dtype = self._SPLITS[self.mode], settings.default_dtype.numpy

    def _decoded(self, data: bytes, transform: Transform) -> object:
        """A transform sees the pixels as bytes. Unless Pillow is the backend, they are floats afterwards."""
        image = image_load(io.BytesIO(data), "pil")
        if self.backend != "pil":
            image = from_pixels(np.array(image), self.backend)
        if transform is not None:
            image = transform(image)
        return image if self.backend == "pil" else image.astype(self.dtype)


class Flowers(_Photographs):
    """Oxford's photographs of 102 kinds of flower, labelled from 1. The archive is unpacked beside itself.

    As in Paddle, the large official test set is the one to train on, and the official training set the one to test on.
    """

    _SPLITS: ClassVar = {"train": "tstid", "valid": "valid", "test": "trnid"}
    _FOLDER = "https://paddlemodels.bj.bcebos.com/flowers"
    _IMAGES = (f"{_FOLDER}/102flowers.tgz", "52808999861908f626f3c1f4e79d11fa")
    _LABELS = (f"{_FOLDER}/imagelabels.mat", "e0620be6f572b9609742df49c70aed4d")
    _SETS = (f"{_FOLDER}/setid.mat", "a5357ecc9cb78c4bef273ce3793fc85c")

    def __init__(
        self,
        data_file: File | None = None,
        label_file: File | None = None,
        setid_file: File | None = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        from scipy.io import loadmat  # of the `vision` extra

        super().__init__(mode, transform, backend)
        self.data_file = _located(data_file, *self._IMAGES, "flowers", download)
        self.label_file = _located(label_file, *self._LABELS, "flowers", download)
        self.setid_file = _located(setid_file, *self._SETS, "flowers", download)
        self.labels = loadmat(os.fspath(self.label_file))["labels"][0]
        self.indexes = loadmat(os.fspath(self.setid_file))[self.flag][0]
        self.data_path = Path(self.data_file).with_suffix("")
        if not all(self._path(number).is_file() for number in self.indexes):
            self._unpack()

    def _path(self, number: int) -> Path:
        return self.data_path / "jpg" / f"image_{number:05}.jpg"

    def _unpack(self) -> None:
        """A compressed archive cannot be read out of order. Each file appears whole, so a kill does no harm."""
        folder = self.data_path / "jpg"
        folder.mkdir(parents=True, exist_ok=True)
        with tarfile.open(self.data_file) as archive, scratch_folder(folder) as scratch:
            partial = scratch / "image"
            for member in archive:
                if member.name.endswith(".jpg") and (file := archive.extractfile(member)):
                    partial.write_bytes(file.read())
                    partial.replace(folder / Path(member.name).name)

    def __getitem__(self, idx: int) -> tuple[Any, Array]:
        number = int(self.indexes[idx])
        image = self._decoded(self._path(number).read_bytes(), self.transform)
        return image, np.array([self.labels[number - 1]], np.int64)

    def __len__(self) -> int:
        return len(self.indexes)


class VOC2012(_Photographs):
    """The photographs of PASCAL VOC 2012 that are segmented, each with an image of its pixels' classes.

    As in Paddle, "train" is the official training and validation sets together, and "test" the training set alone.
    """

    _SPLITS: ClassVar = {"train": "trainval", "valid": "val", "test": "train"}
    _ARCHIVE = (f"{_SERVER}/voc/VOCtrainval_11-May-2012.tar", "6cd6e144f989b92b3379bac3b3de84fd")
    _ROOT = "VOCdevkit/VOC2012"

    def __init__(
        self,
        data_file: File | None = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(mode, transform, backend)
        self.data_file = _located(data_file, *self._ARCHIVE, "voc2012", download)
        with tarfile.open(self.data_file) as archive:
            self._members = {member.name: member for member in archive}
        names = self._read(f"{self._ROOT}/ImageSets/Segmentation/{self.flag}.txt").decode().split()
        self.data = [f"{self._ROOT}/JPEGImages/{name}.jpg" for name in names]
        self.labels = [f"{self._ROOT}/SegmentationClass/{name}.png" for name in names]

    def _read(self, name: str) -> bytes:
        """The archive is opened each time, as a loader's workers would otherwise share one position in it."""
        with tarfile.open(self.data_file) as archive:
            if name not in self._members or not (file := archive.extractfile(self._members[name])):
                raise ValueError(f"{self.data_file} holds no file named {name}")
            return file.read()

    def __getitem__(self, idx: int) -> tuple[Any, Any]:
        image = self._decoded(self._read(self.data[idx]), self.transform)
        return image, self._decoded(self._read(self.labels[idx]), None)

    def __len__(self) -> int:
        return len(self.data)


def default_loader(path: str) -> Any:
    """An image file in RGB, as the image backend's kind of image."""
    image, backend = image_load(path, "pil").convert("RGB"), get_image_backend()
    return image if backend == "pil" else from_pixels(np.array(image), backend)


class _Folder(Dataset):
    samples: list[Any]

    def __init__(
        self,
        root: File,
        loader: Callable[[str], object] | None = None,
        extensions: Sequence[str] | None = None,
        transform: Transform = None,
        is_valid_file: Callable[[str], bool] | None = None,
    ) -> None:
        self.root, self.loader, self.transform = os.path.expanduser(root), loader or default_loader, transform
        self.extensions = (extensions,) if isinstance(extensions, str) else tuple(extensions or IMG_EXTENSIONS)
        suffixes = tuple(extension.lower() for extension in self.extensions)

        def files_under(top: str) -> list[str]:
            walk = sorted(os.walk(top, followlinks=True))
            paths = [os.path.join(folder, name) for folder, _, names in walk for name in sorted(names)]
            return list(filter(is_valid_file or (lambda path: path.lower().endswith(suffixes)), paths))

        self.samples = self._find_samples(files_under)
        if not self.samples:
            raise RuntimeError(f"found no usable files under {root}; the extensions are {', '.join(self.extensions)}")

    def _find_samples(self, files_under: Callable[[str], list[str]]) -> list[Any]:
        return files_under(self.root)

    def _load(self, path: str) -> object:
        sample = self.loader(path)
        return sample if self.transform is None else self.transform(sample)

    def __len__(self) -> int:
        return len(self.samples)


class ImageFolder(_Folder):
    """Every image under a folder, without labels. Each sample is a list of one image."""

    def __getitem__(self, index: int) -> list[Any]:
        return [self._load(self.samples[index])]


class DatasetFolder(_Folder):
    """Files labelled by the subfolder that they are in. Classes are numbered in the order of their names."""

    def _find_samples(self, files_under: Callable[[str], list[str]]) -> list[Any]:
        self.classes = sorted(entry.name for entry in Path(self.root).iterdir() if entry.is_dir())
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}
        folders = [os.path.join(self.root, name) for name in self.classes]
        samples = [(path, number) for number, folder in enumerate(folders) for path in files_under(folder)]
        self.targets = [number for _, number in samples]
        return samples

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path, target = self.samples[index]
        return self._load(path), target


__getattr__ = module_getattr(__name__)
