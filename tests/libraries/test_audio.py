import io
import wave

import numpy as np
import pytest
from scipy import fft, signal

import oarlock as paddle
from oarlock import audio
from oarlock.audio import functional as AF

SOUND = np.random.default_rng(0).uniform(-1, 1, (2, 200)).astype("float32")
WINDOWS = "bartlett blackman bohman cosine hamming hann nuttall taylor triang tukey"
WITH_PARAMETERS = [
    ("exponential", None, 2),
    ("gaussian", 2),
    ("general_gaussian", 1.5, 3),
    ("general_hamming", 0.7),
    ("kaiser", 5),
    ("taylor", 3, 40, False),
    ("tukey", 0),
    ("tukey", 2),
]


@pytest.mark.parametrize("window", [*WINDOWS.split(), *WITH_PARAMETERS], ids=str)
@pytest.mark.parametrize("periodic", [False, True])
def test_windows_are_scipys(window, periodic):
    for length in (1, 8, 9):
        expected = signal.get_window(window, length, periodic)
        np.testing.assert_allclose(AF.get_window(window, length, periodic).numpy(), expected, atol=1e-12)


@pytest.mark.parametrize(("htk", "mels"), [(False, [7.5, 25.08188]), (True, [607.44592, 1521.35955])])
def test_the_mel_scale(htk, mels):
    hertz = [500.0, 2000.0]
    for convert, given, expected in [(AF.hz_to_mel, hertz, mels), (AF.mel_to_hz, mels, hertz)]:
        np.testing.assert_allclose([convert(number, htk) for number in given], expected, rtol=1e-5)
        np.testing.assert_allclose(convert(paddle.to_tensor(given), htk).numpy(), expected, rtol=1e-5)


def test_decibels_have_a_floor():
    np.testing.assert_allclose(
        AF.power_to_db(paddle.to_tensor([0.0, 2.0, 200.0]), 2, top_db=30).numpy(), [-10, 0, 20], atol=1e-5
    )


def cepstra(sound):
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(sound, [(0, 0), (16, 16)], "reflect"), 32, 1)[:, ::8]
    power = np.abs(np.fft.rfft(frames * signal.get_window("hann", 32))) ** 2
    corners = np.linspace(50, 800, 8)  # below 1000 Hz, mels are proportional to hertz
    filters = [np.interp(np.arange(17) * 50, corners[band : band + 3], [0, 1, 0]) for band in range(6)]
    bands = power @ np.transpose(filters) / (corners[1] - corners[0])
    return fft.dct(10 * np.log10(bands), norm="ortho")[..., :4].swapaxes(1, 2)


def test_mfcc_in_every_mode(tmp_path):
    layer, sound = audio.features.MFCC(1600, 4, 32, n_mels=6), paddle.to_tensor(SOUND)
    paddle.jit.save(layer, str(tmp_path / "mfcc"), [paddle.static.InputSpec([None, None])])
    for function in (
        layer,
        paddle.jit.to_static(lambda x: layer(x), full_graph=True),
        paddle.jit.load(str(tmp_path / "mfcc")),
    ):
        np.testing.assert_allclose(function(sound).numpy(), cepstra(SOUND), atol=1e-3)


def test_files(tmp_path):
    path = tmp_path / "sound.wav"
    audio.save(path, paddle.to_tensor([[0.5, -1.0, 1.0], [0.0, 0.25, -3.0]]), 8000)
    with wave.open(str(path)) as file:
        assert np.frombuffer(file.readframes(3), "int16").tolist() == [16384, 0, -32768, 8192, 32767, -32768]
    assert audio.info(path) == (8000, 3, 2, 16, "PCM_S")
    sound, rate = audio.load(str(path), num_frames=2)
    assert (sound.tolist(), rate) == ([[0.5, -1], [0, 0.25]], 8000)
    assert audio.load(io.BytesIO(path.read_bytes()), 2, -1, False, False)[0].tolist() == [[32767, -32768]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: audio.load(io.BytesIO(b"ID3 and so on")), NotImplementedError, "only PCM WAV"),
        (lambda: audio.backends.set_backend("soundfile"), NotImplementedError, "wave_backend"),
        (lambda: AF.get_window("kaiser", 8), ValueError, "needs parameters"),
        (lambda: audio.features.MFCC(n_mfcc=9, n_mels=8), ValueError, "cannot give 9"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(audio.datasets, "DATA_HOME", str(tmp_path))
    monkeypatch.delattr(audio.datasets, "get_path_from_url")
    return tmp_path


def record(folder, *names):
    folder.mkdir(parents=True)
    for name in names:
        audio.save(folder / name, paddle.to_tensor(SOUND[:1]), 1600)


def test_esc50(cache):
    root = cache / "ESC-50-master"
    record(root / "audio", "a.wav", "b.wav", "c.wav")
    (root / "meta").mkdir()
    (root / "meta/esc50.csv").write_text("filename,fold,target\na.wav,1,7\nb.wav,2,3\nc.wav,3,49\n")
    assert [(sound.shape, label) for sound, label in audio.datasets.ESC50(split=2)] == [([200], 7), ([200], 49)]
    ((features, label),) = audio.datasets.ESC50("dev", 2, "mfcc", n_mfcc=4, n_fft=32, n_mels=6)
    assert label == 3
    np.testing.assert_allclose(features.numpy(), cepstra(SOUND)[0], atol=0.02)


def test_a_subclass_of_esc50_names_its_own_files(cache):
    class Birds(audio.datasets.ESC50):
        audio_path, meta = "birds", "birds.csv"

    record(cache / "birds", "a.wav")
    (cache / "birds.csv").write_text(f"{','.join(Birds.meta_info._fields)}\na.wav,2,9,crow,False,1,A\n")
    assert [label for _, label in Birds()] == [9]


def test_tess(cache):
    record(cache / "TESS_Toronto_emotional_speech_set/OAF", "OAF_a_sad.wav", "OAF_b_fear.wav", "OAF_c_ps.wav")
    assert [audio.datasets.TESS(mode, 2).labels for mode in ("train", "dev")] == [[2], [6, 5]]
