"""Decoding of tag sequences, and common text datasets."""

from oarlock.support.missing import module_getattr
from oarlock.text.datasets import WMT14, WMT16, Conll05st, Imdb, Imikolov, Movielens, UCIHousing
from oarlock.text.viterbi import ViterbiDecoder, viterbi_decode

__all__ = [
    "WMT14",
    "WMT16",
    "Conll05st",
    "Imdb",
    "Imikolov",
    "Movielens",
    "UCIHousing",
    "ViterbiDecoder",
    "viterbi_decode",
]

__getattr__ = module_getattr(__name__)
