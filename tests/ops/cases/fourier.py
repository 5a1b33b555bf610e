import numpy as np
import scipy.fft
from ops.harness import Call, OpCase, complexes, floats, positives

from oarlock import fft, signal


def transforms(stem, make):
    one = [Call(make(2, 6)), Call(make(5, 2), 7, 0, "ortho"), Call(make(6), 3, norm="forward")]
    two = [Call(make(2, 3, 4)), Call(make(4, 2, 3), (2, 5), (2, 0), "ortho")]
    many = [Call(make(2, 3, 4)), Call(make(2, 3, 4), (4, 3)), Call(make(3, 2), axes=[0], norm="forward")]
    rejects = [(Call(make(2, 4), norm="none"), ValueError, "norm must be")]
    return [
        OpCase(getattr(fft, stem + form), getattr(scipy.fft, stem + form), samples, rejects)
        for form, samples in (("", one), ("2", two), ("n", many))
    ]


def frame(x, frame_length, hop_length, axis=-1):
    parts = [
        np.take(x, range(start, start + frame_length), axis)
        for start in range(0, x.shape[axis] - frame_length + 1, hop_length)
    ]
    return np.stack(parts, axis)


def overlap_add(x, hop_length):
    count = x.shape[-1]
    return sum(np.pad(x[..., k], [(0, 0), (k * hop_length, (count - 1 - k) * hop_length)]) for k in range(count))


def stft(x, n_fft, hop_length, window, pad_mode="reflect"):
    frames = frame(np.pad(x, [(0, 0), (n_fft // 2,) * 2], pad_mode), n_fft, hop_length) * window[:, None]
    return (np.fft.fft if x.dtype.kind == "c" else np.fft.rfft)(frames, axis=-2)


def round_trip(x, window, **options):
    shared = dict(n_fft=8, hop_length=2, win_length=6, window=window, **options)
    return signal.istft(signal.stft(x, **shared), length=x.shape[-1], **shared)


SHIFTS = [Call(floats(3, 4)), Call(floats(2, 5), -1)]

CASES = [
    *[case for stem in ("fft", "ifft", "irfft", "hfft") for case in transforms(stem, complexes)],
    *[case for stem in ("rfft", "ihfft") for case in transforms(stem, floats)],
    OpCase(fft.fftfreq, np.fft.fftfreq, [Call(5), Call(4, 0.5)]),
    OpCase(fft.rfftfreq, np.fft.rfftfreq, [Call(5), Call(4, 0.5)]),
    OpCase(fft.fftshift, np.fft.fftshift, SHIFTS),
    OpCase(fft.ifftshift, np.fft.ifftshift, SHIFTS),
    OpCase(signal.frame, frame, [Call(floats(2, 9), 4, 2), Call(floats(7, 2, 3), 3, 3, 0)]),
    OpCase(signal.overlap_add, overlap_add, [Call(floats(2, 4, 3), 2)]),
    OpCase(
        signal.stft,
        stft,
        [
            Call(floats(2, 12), 4, 2, window=positives(4)),
            Call(complexes(1, 9), 4, 3, window=positives(4), pad_mode="constant"),
        ],
    ),
    OpCase(
        round_trip,
        lambda x, window, **options: x,
        [Call(floats(2, 13), positives(6)), Call(floats(12), positives(6), normalized=True, onesided=False)],
        covers=[signal.istft],
    ),
]
