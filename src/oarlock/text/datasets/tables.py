"""Two tables that Paddle keeps among its texts: house prices and film ratings."""

from __future__ import annotations

import re
import zipfile
from pathlib import Path

import numpy as np

from oarlock.core.settings import settings
from oarlock.text.datasets.records import File, Records, Source, lines, numbered, one_of

_HOUSING = Source(
    "http://paddlemodels.bj.bcebos.com/uci_housing/housing.data", "d4accdce7a25600298819f8e28e8d593", "uci_housing"
)
_MOVIELENS = Source(
    "https://dataset.bj.bcebos.com/movielens%2Fml-1m.zip", "c4d9eecfca2ab87c1945afe126590906", "sentiment"
)
_AGES = [1, 18, 25, 35, 45, 50, 56]


class UCIHousing(Records):
    """Boston's districts: 13 features, centred and divided by their range, and the price. The first 80% train."""

    def __init__(self, data_file: File | None = None, mode: str = "train", download: bool = True) -> None:
        self.mode, self.data_file = one_of(mode, "mode", "train", "test"), _HOUSING.path(data_file, download)
        table = np.array(Path(self.data_file).read_text().split(), np.float64).reshape(-1, 14)
        table[:, :-1] = (table[:, :-1] - table[:, :-1].mean(0)) / np.ptp(table[:, :-1], axis=0)
        train, test = np.split(table.astype(settings.default_dtype.numpy), [int(len(table) * 0.8)])
        self.data = [(row[:-1], row[-1:]) for row in (train if self.mode == "train" else test)]


class Movielens(Records):
    """MovieLens 1M: a user's id, gender, age and job; a film's id, genres and title; and the rating, from -3 to 5."""

    def __init__(
        self,
        data_file: File | None = None,
        mode: str = "train",
        test_ratio: float = 0.1,
        rand_seed: int = 0,
        download: bool = True,
    ) -> None:
        self.mode, self.data_file = one_of(mode, "mode", "train", "test"), _MOVIELENS.path(data_file, download)
        self.test_ratio, self.rand_seed = test_ratio, rand_seed
        with zipfile.ZipFile(self.data_file) as archive:
            films, users, ratings = (
                [line.split("::") for line in lines(archive.read(f"ml-1m/{table}.dat"), "latin-1")]
                for table in ("movies", "users", "ratings")
            )
        about_film = self._described(films)
        about_user = {
            user: [[int(user)], [int(gender != "M")], [_AGES.index(int(age))], [int(job)]]
            for user, gender, age, job, _ in users
        }
        is_tested = np.random.RandomState(rand_seed).random_sample(len(ratings)) < test_ratio
        self.data = [
            [*about_user[user], *about_film[film], [float(stars) * 2 - 5]]
            for (user, film, stars, _), tested in zip(ratings, is_tested)
            if tested == (self.mode == "test")
        ]

    def _described(self, films: list[list[str]]) -> dict[str, list[list[int]]]:
        genres = {film: names.split("|") for film, _, names in films}
        titles = {film: re.sub(r"\(\d+\)$", "", title).lower().split() for film, title, _ in films}
        self.categories_dict = numbered(sorted({name for names in genres.values() for name in names}))
        self.movie_title_dict = numbered(sorted({word for words in titles.values() for word in words}))
        return {
            film: [
                [int(film)],
                [self.categories_dict[name] for name in genres[film]],
                [self.movie_title_dict[word] for word in titles[film]],
            ]
            for film in genres
        }
