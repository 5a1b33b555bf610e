"""Pairs of sentences. A sample is the source with both marks, the target with its start, and with its end."""

from __future__ import annotations

from collections import Counter

from oarlock.text.datasets.records import END, START, UNKNOWN, File, Records, Source, contents, lines, numbered, one_of

_WMT14 = Source("http://paddlemodels.bj.bcebos.com/wmt/wmt14.tgz", "0791583d57d5beb693b9414c5b36798c", "wmt14")
_WMT16 = Source("http://paddlemodels.bj.bcebos.com/wmt/wmt16.tar.gz", "0c38be43600334966403524a40dcd81e", "wmt16")
_MARKS = [START, END, UNKNOWN]
_LONGEST_WMT14 = 80

Pair = list[list[str]]
Vocabulary = dict[str, int] | dict[int, str]


def _pairs(text: bytes) -> list[Pair]:
    rows = [line.split("\t") for line in lines(text)]
    return [[sentence.split() for sentence in row] for row in rows if len(row) == 2]


def _expect_room_for_marks(*sizes: int) -> None:
    if min(sizes) < len(_MARKS):
        raise ValueError(f"give the size of the vocabulary, at least {len(_MARKS)}, not {min(sizes)}")


def _oriented(vocabulary: dict[str, int], reverse: bool) -> Vocabulary:
    return {number: word for word, number in vocabulary.items()} if reverse else vocabulary


class _Translations(Records):
    src_dict: dict[str, int]
    trg_dict: dict[str, int]

    def _encode(self, pairs: list[Pair]) -> None:
        unknown = _MARKS.index(UNKNOWN)
        self.src_ids = [[self.src_dict.get(word, unknown) for word in (START, *words, END)] for words, _ in pairs]
        targets = [[self.trg_dict.get(word, unknown) for word in (START, *words, END)] for _, words in pairs]
        self.trg_ids, self.trg_ids_next = [ids[:-1] for ids in targets], [ids[1:] for ids in targets]
        self.data = list(zip(self.src_ids, self.trg_ids, self.trg_ids_next))


class WMT14(_Translations):
    """A part of WMT 2014, French to English, without sentences of more than 80 tokens."""

    def __init__(
        self, data_file: File | None = None, mode: str = "train", dict_size: int = -1, download: bool = True
    ) -> None:
        _expect_room_for_marks(dict_size)
        self.mode, self.dict_size = one_of(mode, "mode", "train", "test", "gen"), dict_size
        self.data_file = _WMT14.path(data_file, download)
        *vocabularies, text = contents(self.data_file, "src.dict", "trg.dict", f"{self.mode}/{self.mode}")
        self.src_dict, self.trg_dict = (numbered(lines(words)[:dict_size]) for words in vocabularies)
        self._encode([pair for pair in _pairs(text) if max(len(pair[0]) + 2, len(pair[1])) <= _LONGEST_WMT14])

    def get_dict(self, reverse: bool = False) -> tuple[Vocabulary, Vocabulary]:
        """The numbers of the source's and the target's words, or with `reverse` the words by number."""
        return _oriented(self.src_dict, reverse), _oriented(self.trg_dict, reverse)


def _commonest(sentences: list[list[str]], size: int) -> dict[str, int]:
    counts = Counter(word for words in sentences for word in words)
    return numbered([*_MARKS, *(word for word, _ in counts.most_common(size - len(_MARKS)))])


class WMT16(_Translations):
    """Multi30k of WMT 2016, between English and German. `lang` is the source."""

    def __init__(
        self,
        data_file: File | None = None,
        mode: str = "train",
        src_dict_size: int = -1,
        trg_dict_size: int = -1,
        lang: str = "en",
        download: bool = True,
    ) -> None:
        _expect_room_for_marks(src_dict_size, trg_dict_size)
        self.mode, self.lang = one_of(mode, "mode", "train", "test", "val"), one_of(lang, "lang", "en", "de")
        self.data_file = _WMT16.path(data_file, download)
        texts = contents(self.data_file, "wmt16/train", f"wmt16/{self.mode}")
        train, chosen = ([pair if self.lang == "en" else pair[::-1] for pair in _pairs(text)] for text in texts)
        self.src_dict = _commonest([source for source, _ in train], src_dict_size)
        self.trg_dict = _commonest([target for _, target in train], trg_dict_size)
        self.src_dict_size, self.trg_dict_size = len(self.src_dict), len(self.trg_dict)
        self._encode(chosen)

    def get_dict(self, lang: str, reverse: bool = False) -> Vocabulary:
        """The numbers of a language's words, or with `reverse` the words by number."""
        return _oriented(self.src_dict if one_of(lang, "lang", "en", "de") == self.lang else self.trg_dict, reverse)
