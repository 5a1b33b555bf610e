"""Decoding of tag sequences, and common text datasets."""

from oarlock.text.datasets import WMT14, WMT16, Conll05st, Imdb, Imikolov, Movielens, UCIHousing
from oarlock.text.viterbi import ViterbiDecoder, viterbi_decode
from oarlock.utils.missing import module_getattr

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
