"""Reading and writing WAV files of 16-bit samples."""

from __future__ import annotations

import os
import wave
from typing import BinaryIO, NamedTuple

import numpy as np

from oarlock.core.conversion import as_tensor
from oarlock.core.tensor import Tensor
from oarlock.nn.functional.arguments import expect_rank

__all__ = ["get_current_backend", "list_available_backends", "set_backend"]

File = str | os.PathLike[str] | BinaryIO
_BACKEND, _FULL_SCALE = "wave_backend", 2**15


class AudioInfo(NamedTuple):
    """What a file's header says."""

    sample_rate: int
    num_samples: int
    num_channels: int
    bits_per_sample: int
    encoding: str


def _opened(file: File) -> wave.Wave_read:
    try:
        return wave.open(os.fspath(file) if isinstance(file, os.PathLike) else file, "rb")
    except (wave.Error, EOFError) as error:
        raise NotImplementedError(f"only PCM WAV files can be read, and {file} is not one: {error}") from error


def info(filepath: File) -> AudioInfo:
    """The format and length of a file."""
    with _opened(filepath) as file:
        return AudioInfo(file.getframerate(), file.getnframes(), file.getnchannels(), 8 * file.getsampwidth(), "PCM_S")


def load(
    filepath: File, frame_offset: int = 0, num_frames: int = -1, normalize: bool = True, channels_first: bool = True
) -> tuple[Tensor, int]:
    """The samples as float32, `[channels, frames]` and from -1 to 1 by default, and the sample rate."""
    with _opened(filepath) as file:
        if file.getsampwidth() != 2:
            raise NotImplementedError(f"only 16-bit samples can be read, and {filepath} has {8 * file.getsampwidth()}")
        if frame_offset < 0:
            raise ValueError(f"frame_offset must not be negative, but is {frame_offset}")
        file.setpos(min(frame_offset, file.getnframes()))
        data = file.readframes(file.getnframes() if num_frames < 0 else num_frames)
        samples = np.frombuffer(data, np.int16).reshape(-1, file.getnchannels()).astype(np.float32)
        if normalize:
            samples /= _FULL_SCALE
        return as_tensor(samples.T if channels_first else samples), file.getframerate()


def save(
    filepath: File,
    src: Tensor,
    sample_rate: int,
    channels_first: bool = True,
    encoding: str | None = None,
    bits_per_sample: int | None = 16,
) -> None:
    """Write floats from -1 to 1, or integers as they are. Louder samples are clipped."""
    expect_rank(src, 2, "src")
    if bits_per_sample not in (None, 16):
        raise ValueError(f"only 16 bits_per_sample can be written, not {bits_per_sample}")
    if encoding not in (None, "PCM_S", "PCM_16"):
        raise NotImplementedError(f"only signed PCM can be written, not {encoding}")
    samples = (src.t() if channels_first else src).astype("float64").numpy()
    if src.dtype.is_inexact:
        samples = samples * _FULL_SCALE
    with wave.open(os.fspath(filepath) if isinstance(filepath, os.PathLike) else filepath, "wb") as file:
        file.setnchannels(samples.shape[1])
        file.setsampwidth(2)
        file.setframerate(sample_rate)
        file.writeframes(samples.clip(-_FULL_SCALE, _FULL_SCALE - 1).astype(np.int16).tobytes())


def list_available_backends() -> list[str]:
    """There is one, on Python's `wave`."""
    return [_BACKEND]


def get_current_backend() -> str:
    """The only one."""
    return _BACKEND


def set_backend(backend_name: str) -> None:
    """Refuse any but the only one."""
    if backend_name != _BACKEND:
        raise NotImplementedError(f"the only audio backend is {_BACKEND}, not {backend_name!r}")
