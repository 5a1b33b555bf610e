"""English corpora: film reviews, the Penn Treebank, and sentences labelled with semantic roles."""

from __future__ import annotations

import gzip
import itertools
import re
import string
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from oarlock.text.datasets.records import (
    END,
    START,
    UNKNOWN,
    File,
    Records,
    Source,
    contents,
    frequent,
    lines,
    members,
    numbered,
    one_of,
)

_IMDB = Source("https://dataset.bj.bcebos.com/imdb%2FaclImdb_v1.tar.gz", "7c2ac02c03563afcf9b574c7e56c153a", "imdb")
_TREEBANK = Source(
    "https://dataset.bj.bcebos.com/imikolov%2Fsimple-examples.tgz", "30177ea32e27c525793142b6bf2c8e2d", "imikolov"
)
_CONLL = {
    part: Source(f"http://paddlemodels.bj.bcebos.com/conll05st{name}", md5, "conll05st")
    for part, name, md5 in [
        ("data", "/conll05st-tests.tar.gz", "387719152ae52d60422c016e92a742fc"),
        ("words", "%2FwordDict.txt", "ea7fb7d4c75cc6254716f0177a506baa"),
        ("verbs", "%2FverbDict.txt", "0d2977293bbb6cbefab5b0f97db1e77c"),
        ("targets", "%2FtargetDict.txt", "d8c7f03ceb5fc2e5a0fa7503a4353751"),
        ("embedding", "%2Femb", "bf436eb0faa1f6f9103017f8be57cdb7"),
    ]
}


class Imdb(Records):
    """Film reviews: the words' numbers, and `[0]` for praise or `[1]` for blame. As in Paddle, words are bytes."""

    def __init__(
        self, data_file: File | None = None, mode: str = "train", cutoff: int = 150, download: bool = True
    ) -> None:
        self.mode, self.data_file = one_of(mode, "mode", "train", "test"), _IMDB.path(data_file, download)
        counts: Counter[bytes] = Counter()
        reviews: dict[str, list[list[bytes]]] = {"pos": [], "neg": []}
        for name, text in members(self.data_file):
            if match := re.fullmatch(r"aclImdb/(train|test)/(pos|neg)/.*\.txt", name):
                words = text.translate(None, string.punctuation.encode()).lower().split()
                counts.update(words)
                if match[1] == self.mode:
                    reviews[match[2]].append(words)
        known = numbered(frequent(counts, cutoff))
        self.word_idx: dict[bytes | str, int] = dict([*known.items(), (UNKNOWN, len(known))])
        self.docs = [[known.get(word, len(known)) for word in words] for words in reviews["pos"] + reviews["neg"]]
        self.labels = [0] * len(reviews["pos"]) + [1] * len(reviews["neg"])
        self.data = [(doc, [label]) for doc, label in zip(self.docs, self.labels)]


class Imikolov(Records):
    """The Penn Treebank: runs of `window_size` words (`NGRAM`), or each sentence and its shift by one word (`SEQ`).

    As in Paddle, words are bytes and the three marks are strings.
    """

    def __init__(
        self,
        data_file: File | None = None,
        data_type: str = "NGRAM",
        window_size: int = -1,
        mode: str = "train",
        min_word_freq: int = 50,
        download: bool = True,
    ) -> None:
        self.data_type, self.mode = (
            one_of(data_type, "data_type", "NGRAM", "SEQ"),
            one_of(mode, "mode", "train", "test"),
        )
        if self.data_type == "NGRAM" and window_size < 1:
            raise ValueError(f"n-grams need a positive window_size, not {window_size}")
        self.window_size, self.min_word_freq = window_size, min_word_freq
        self.data_file = _TREEBANK.path(data_file, download)
        train, valid, chosen = contents(self.data_file, "ptb.train.txt", "ptb.valid.txt", f"ptb.{self.mode}.txt")
        counts: Counter[bytes] = Counter()  # marks are sorted among the words
        for word, count in self.word_count([*train.splitlines(), *valid.splitlines()]).items():
            counts[word.encode() if isinstance(word, str) else word] += count
        marks = {START.encode(): START, END.encode(): END}
        known = numbered(frequent(counts, min_word_freq))
        self.word_idx = {marks.get(word, word): number for word, number in known.items()} | {UNKNOWN: len(known)}
        marked = [[START.encode(), *line.split(), END.encode()] for line in chosen.splitlines()]
        sentences = [[known.get(word, len(known)) for word in words] for words in marked]
        if self.data_type == "NGRAM":
            self.data = [ids[end - window_size : end] for ids in sentences for end in range(window_size, len(ids) + 1)]
        else:
            self.data = [(ids[:-1], ids[1:]) for ids in sentences if not 0 < window_size < len(ids) - 1]

    def word_count(self, f: Iterable[bytes], word_freq: Counter[bytes | str] | None = None) -> Counter[bytes | str]:
        """How often each word and mark occurs in some lines, added to `word_freq` if that is given."""
        counts = Counter() if word_freq is None else word_freq
        for line in f:
            counts.update([START, *line.split(), END])
        return counts


def _tags(brackets: Sequence[str]) -> Iterator[str]:
    """`(A0* * *) *` as `B-A0 I-A0 I-A0 O`."""
    role = None
    for bracket in brackets:
        if bracket.startswith("("):
            role = bracket[1 : bracket.index("*")]
            yield f"B-{role}"
        else:
            yield "O" if role is None else f"I-{role}"
        if bracket.endswith(")"):
            role = None


def _propositions(archive: File) -> Iterator[tuple[list[str], str, list[str]]]:
    """Each sentence once for each of its predicates, with the predicate and the words' tags."""
    words, roles = (
        lines(gzip.decompress(data)) for data in contents(archive, "test.wsj.words.gz", "test.wsj.props.gz")
    )
    for is_sentence, rows in itertools.groupby(zip(words, roles), key=lambda row: bool(row[1])):
        if is_sentence:
            sentence, verbs, *columns = zip(*([word, *fields.split()] for word, fields in rows))
            for verb, column in zip([verb for verb in verbs if verb != "-"], columns):
                yield list(sentence), verb, list(_tags(column))


class Conll05st(Records):
    """The test set of CoNLL-2005. A sample has nine rows as long as its sentence.

    They are the words; the five words around the predicate, a row each; the predicate; 1 at those five; and the tags.
    """

    def __init__(
        self,
        data_file: File | None = None,
        word_dict_file: File | None = None,
        verb_dict_file: File | None = None,
        target_dict_file: File | None = None,
        emb_file: File | None = None,
        download: bool = True,
    ) -> None:
        given = data_file, word_dict_file, verb_dict_file, target_dict_file, emb_file
        paths = [source.path(file, download) for source, file in zip(_CONLL.values(), given)]
        self.data_file, self.word_dict_file, self.verb_dict_file, self.target_dict_file, self.emb_file = paths
        words, verbs, targets = (lines(Path(path).read_bytes()) for path in paths[1:4])
        roles = sorted({target[2:] for target in targets if target.startswith(("B-", "I-"))})
        self.word_dict, self.predicate_dict = numbered(words), numbered(verbs)
        self.label_dict = numbered([*(f"{place}-{role}" for role in roles for place in "BI"), "O"])
        self.data = [self._sample(*proposition) for proposition in _propositions(self.data_file)]

    def _sample(self, sentence: list[str], predicate: str, tags: list[str]) -> list[list[int]]:
        ids = [self.word_dict.get(word, 0) for word in ["bos", "bos", *sentence, "eos", "eos"]]
        verb, length = tags.index("B-V"), len(sentence)
        repeated = [[number] * length for number in [*ids[verb : verb + 5], self.predicate_dict[predicate]]]
        is_near = [int(abs(place - verb) <= 2) for place in range(length)]
        return [ids[2:-2], *repeated, is_near, [self.label_dict[tag] for tag in tags]]

    def get_dict(self) -> tuple[dict[str, int], dict[str, int], dict[str, int]]:
        """The numbers of the words, of the predicates and of the tags."""
        return self.word_dict, self.predicate_dict, self.label_dict

    def get_embedding(self) -> File:
        """The path of the words' pretrained vectors."""
        return self.emb_file
