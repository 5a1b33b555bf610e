"""The expected samples are those that Paddle reads from the same archives, unless a test says otherwise."""

import gzip
import io
import tarfile
import zipfile

import numpy as np
import pytest

import oarlock as paddle
from oarlock import text


@pytest.fixture
def tar(tmp_path):
    def write(files):
        with tarfile.open(tmp_path / "data.tgz", "w:gz") as archive:
            for name, data in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
        return str(tmp_path / "data.tgz")

    return write


def samples(dataset):
    return [[field.tolist() for field in dataset[number]] for number in range(len(dataset))]


def test_imdb(tar):
    reviews = {
        "train/neg/0": b"Bad, bad film.",
        "train/pos/1": b"A good film!\n",
        "test/pos/2": b"good FILM",
        "train/unsup/3": b"a a a",
    }
    data = text.Imdb(tar({f"aclImdb/{name}.txt": review for name, review in reviews.items()}), cutoff=1)
    assert data.word_idx == {b"film": 0, b"bad": 1, b"good": 2, "<unk>": 3}
    assert samples(data) == [[[3, 2, 0], [0]], [[1, 1, 0], [1]]]


def test_imikolov(tar):
    parts = {"train": b" a b a\n a\n", "valid": b"a b\n", "test": b"b c\n"}
    path = tar({f"./simple-examples/data/ptb.{name}.txt": data for name, data in parts.items()})
    assert samples(text.Imikolov(path, "ngram", 3, "test", 1)) == [[2, 3, 4], [3, 4, 1]]
    assert samples(text.Imikolov(path, "SEQ", 3, "train", 1)) == [[[2, 0], [0, 1]]]


def test_imikolov_counts_words(tar):
    data = text.Imikolov(tar({f"ptb.{name}.txt": b"a\n" for name in ("train", "valid")}), "SEQ")
    assert data.word_count([b"a b a\n", b"b\n"]) == {b"a": 2, b"b": 2, "<s>": 2, "<e>": 2}


def test_conll05(tar, tmp_path):
    columns = {"words": b"the\ncat\nsat\ndown\n\n", "props": b"- (A0*\n- *)\nsit (V*)\n- *\n\n"}
    path = tar(
        {f"conll05st-release/test.wsj/{name}/test.wsj.{name}.gz": gzip.compress(data) for name, data in columns.items()}
    )
    lists = {"words": "<unk>\ncat\nsat\neos\n", "verbs": "be\nsit\n", "tags": "B-V\nB-A0\nI-A0\nO\n", "vectors": ""}
    for name, words in lists.items():
        (tmp_path / name).write_text(words)
    data = text.Conll05st(path, *(str(tmp_path / name) for name in lists))
    ((words, *constant, near, tags),) = samples(data)
    assert (words, constant, near) == ([0, 1, 2, 0], [[number] * 4 for number in (0, 1, 2, 0, 3, 1)], [1, 1, 1, 1])
    assert tags == [data.get_dict()[2][tag] for tag in ("B-A0", "I-A0", "B-V", "O")]


def test_wmt14(tar):
    words = b"<s>\n<e>\n<unk>\nun\ndeux\n"
    pairs = b"un deux\tun\nno pair\n" + b"un " * 79 + b"\tun\n"
    data = text.WMT14(tar({"wmt14/src.dict": words, "wmt14/trg.dict": words, "wmt14/test/test": pairs}), "test", 4)
    assert samples(data) == [[[0, 3, 2, 1], [0, 3], [3, 1]]]
    assert data.get_dict(reverse=True)[0][3] == "un"


def test_wmt16_numbers_each_language_by_its_own_words(tar):
    """Paddle takes both vocabularies from the source's words, so its targets are nearly all unknown."""
    path = tar({"wmt16/train": b"a dog\tein Hund\nthe dog\tder Hund\n", "wmt16/val": b"the dog\tein Hund\n"})
    data = text.WMT16(path, "val", 4, 5, "de")
    assert samples(data) == [[[0, 2, 3, 1], [0, 2, 3], [2, 3, 1]]]
    assert list(data.get_dict("en")) == ["<s>", "<e>", "<unk>", "dog", "a"]


def test_housing(tmp_path):
    np.savetxt(tmp_path / "housing", np.arange(70).reshape(5, 14))
    assert samples(text.UCIHousing(str(tmp_path / "housing"), "test")) == [[[0.5] * 13, [69]]]
    assert text.UCIHousing(str(tmp_path / "housing"))[3][0].dtype == "float32"


def test_movielens(tmp_path):
    with zipfile.ZipFile(tmp_path / "films.zip", "w") as archive:
        archive.writestr("ml-1m/movies.dat", "7::Toy Story (1995)::Comedy|Animation\n")
        archive.writestr("ml-1m/users.dat", "3::F::25::10::48067\n")
        archive.writestr("ml-1m/ratings.dat", "".join(f"3::7::{stars}::0\n" for stars in range(1, 6)))
    data = text.Movielens(str(tmp_path / "films.zip"), "test", 0.55)
    genres, title = (
        [data.categories_dict[name] for name in ("Comedy", "Animation")],
        [data.movie_title_dict[word] for word in ("toy", "story")],
    )
    assert samples(data) == [[[3], [1], [2], [10], [7], genres, title, [rating]] for rating in (-3, 3, 5)]


def test_what_is_missing_is_named(tar, tmp_path, monkeypatch):
    monkeypatch.setattr(text.datasets.records, "DATA_HOME", str(tmp_path))
    with pytest.raises(FileNotFoundError, match=r"housing\.data"):
        text.UCIHousing(download=False)
    with pytest.raises(ValueError, match=r"no file named src\.dict"):
        text.WMT14(tar({}), dict_size=10)


def test_a_saved_decoder_takes_any_batch_and_length(tmp_path):
    decoder = text.ViterbiDecoder(paddle.to_tensor([[0.0, -2.0], [-2.0, 0.0]]), include_bos_eos_tag=False)
    inputs = [paddle.static.InputSpec([None, None, 2]), paddle.static.InputSpec([None], "int64")]
    paddle.jit.save(decoder, str(tmp_path / "crf"), inputs)
    emissions = paddle.to_tensor([[[0.0, 1.0], [0.5, 0.0], [0.0, 1.0], [9.0, 0.0]]] * 2)
    scores, paths = paddle.jit.load(str(tmp_path / "crf"))(emissions, paddle.to_tensor([3, 1]))
    assert (scores.tolist(), paths.tolist()) == ([2, 1], [[1, 1, 1], [1, 0, 0]])
