"""`paddle.dataset.uci_housing`: each sample is 13 features of a district, and its price."""

from __future__ import annotations

from oarlock.reader import Reader
from oarlock.text.datasets import UCIHousing


def train() -> Reader:
    return lambda: iter(UCIHousing(mode="train").data)


def test() -> Reader:
    return lambda: iter(UCIHousing(mode="test").data)
