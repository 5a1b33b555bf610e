"""Datasets of labelled sounds, read from Paddle's cache and downloaded if they are not there."""

from __future__ import annotations

import csv
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import ClassVar, NamedTuple

from oarlock.audio.backends import load
from oarlock.audio.features import MFCC, LogMelSpectrogram, MelSpectrogram, Spectrogram
from oarlock.core.tensor import Tensor
from oarlock.io import Dataset
from oarlock.nn import Identity, Layer
from oarlock.support.download import DATA_HOME, get_path_from_url

__all__ = ["ESC50", "TESS"]

_FEATURES: dict[str, Callable[..., Layer]] = {
    "raw": lambda sr: Identity(),
    "spectrogram": lambda sr, **options: Spectrogram(**options),
    "melspectrogram": MelSpectrogram,
    "logmelspectrogram": LogMelSpectrogram,
    "mfcc": MFCC,
}


class _Clip(NamedTuple):
    file: Path
    label: int
    fold: int


class _Sounds(Dataset):
    """The clips of every fold but `split` in the mode `train`, and of that fold in any other."""

    def __init__(self, clips: list[_Clip], mode: str, split: int, feat_type: str, options: dict[str, object]) -> None:
        if feat_type not in _FEATURES:
            raise ValueError(f"feat_type must be one of {', '.join(_FEATURES)}, not {feat_type!r}")
        chosen = [clip for clip in clips if (clip.fold != split) == (mode == "train")]
        self.files, self.labels = [str(clip.file) for clip in chosen], [clip.label for clip in chosen]
        self.feat_type, self.feat_config = feat_type, options
        self._extractors: dict[int, Layer] = {}

    def __getitem__(self, idx: int) -> tuple[Tensor, int]:
        waveform, rate = load(self.files[idx])
        if rate not in self._extractors:
            self._extractors[rate] = _FEATURES[self.feat_type](rate, **self.feat_config)
        return self._extractors[rate](waveform).squeeze(0), self.labels[idx]

    def __len__(self) -> int:
        return len(self.files)


class _Recording(NamedTuple):
    """A row of ESC-50's table."""

    filename: str
    fold: str
    target: str
    category: str = ""
    esc10: str = ""
    src_file: str = ""
    take: str = ""


class _Utterance(NamedTuple):
    """The parts of a file's name in TESS."""

    speaker: str
    word: str
    emotion: str


def _unpacked(folder: str, archive: Mapping[str, str]) -> Path:
    root = Path(DATA_HOME, folder)
    if not root.is_dir():
        get_path_from_url(archive["url"], DATA_HOME, archive["md5"])
    return root


def _expect_fold(split: int, folds: int) -> None:
    if not 1 <= split <= folds:
        raise ValueError(f"split must be one of the folds 1 to {folds}, not {split}")


class ESC50(_Sounds):
    """Environmental sounds of 50 classes, in five folds (Piczak, 2015). Other keywords configure the features."""

    archive: ClassVar = {
        "url": "https://paddleaudio.bj.bcebos.com/datasets/ESC-50-master.zip",
        "md5": "7771e4b9d86d0945acce719c7a59305a",
    }
    audio_path, meta = "ESC-50-master/audio", "ESC-50-master/meta/esc50.csv"
    """The sounds and their table, in the cache. A subclass may name others."""
    meta_info = _Recording
    label_list: ClassVar = [
        "Dog", "Rooster", "Pig", "Cow", "Frog", "Cat", "Hen", "Insects (flying)", "Sheep", "Crow",
        "Rain", "Sea waves", "Crackling fire", "Crickets", "Chirping birds", "Water drops", "Wind", "Pouring water",
        "Toilet flush", "Thunderstorm", "Crying baby", "Sneezing", "Clapping", "Breathing", "Coughing", "Footsteps",
        "Laughing", "Brushing teeth", "Snoring", "Drinking, sipping", "Door knock", "Mouse click", "Keyboard typing",
        "Door, wood creaks", "Can opening", "Washing machine", "Vacuum cleaner", "Clock alarm", "Clock tick",
        "Glass breaking", "Helicopter", "Chainsaw", "Siren", "Car horn", "Engine", "Train", "Church bells", "Airplane",
        "Fireworks", "Hand saw",
    ]  # fmt: skip

    def __init__(
        self,
        mode: str = "train",
        split: int = 1,
        feat_type: str = "raw",
        archive: Mapping[str, str] | None = None,
        **kwargs: object,
    ) -> None:
        _expect_fold(split, 5)
        folder = _unpacked(self.audio_path, archive or self.archive)
        _, *rows = csv.reader(Path(DATA_HOME, self.meta).read_text("utf-8").splitlines())
        recordings = [self.meta_info(*row) for row in rows if row]
        clips = [_Clip(folder / each.filename, int(each.target), int(each.fold)) for each in recordings]
        super().__init__(clips, mode, split, feat_type, kwargs)


class TESS(_Sounds):
    """The Toronto emotional speech set, dealt into folds by file name. Other keywords configure the features."""

    archive: ClassVar = {
        "url": "https://bj.bcebos.com/paddleaudio/datasets/TESS_Toronto_emotional_speech_set.zip",
        "md5": "1465311b24d1de704c4c63e4ccc470c7",
    }
    audio_path = "TESS_Toronto_emotional_speech_set"
    """The sounds, in the cache. A subclass may name others."""
    meta_info = _Utterance
    label_list: ClassVar = ["angry", "disgust", "fear", "happy", "neutral", "ps", "sad"]

    def __init__(
        self,
        mode: str = "train",
        n_folds: int = 5,
        split: int = 1,
        feat_type: str = "raw",
        archive: Mapping[str, str] | None = None,
        **kwargs: object,
    ) -> None:
        _expect_fold(split, n_folds)
        files = sorted(_unpacked(self.audio_path, archive or self.archive).rglob("*.wav"))
        clips = [
            _Clip(file, self.label_list.index(self.meta_info(*file.stem.split("_")).emotion), number % n_folds + 1)
            for number, file in enumerate(files)
        ]
        super().__init__(clips, mode, split, feat_type, kwargs)
