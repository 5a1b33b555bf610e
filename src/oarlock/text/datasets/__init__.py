"""Common text datasets, from local files or downloaded into Paddle's cache."""

from oarlock.support.missing import module_getattr
from oarlock.text.datasets.corpora import Conll05st, Imdb, Imikolov
from oarlock.text.datasets.tables import Movielens, UCIHousing
from oarlock.text.datasets.translation import WMT14, WMT16

__all__ = ["WMT14", "WMT16", "Conll05st", "Imdb", "Imikolov", "Movielens", "UCIHousing"]

__getattr__ = module_getattr(__name__)
