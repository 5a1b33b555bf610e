"""Makes the compiler run whatever it can in tiles, however small."""

import contextlib
from unittest import mock

from oarlock.compiler.cache import schedules
from oarlock.compiler.schedule import tile_rows

_EAGER_TO_TILE = {
    "_TILED_FROM_BYTES": 1,
    "_FEWEST_TILES": 3,
    "_FEWEST_STEPS_FOR_SAMPLES": 0,
    "_CROWDING_RUNS": 2,
    "_USUAL_TILES": 4,
    "_SHORTEST_RUN": 1,
    "_FEWEST_ROWS": 1,
    "_COST_OF_PACKING_AGAIN": 0,
    "_COST_OF_A_PARTIAL_SUM": 0,
    "_COST_OF_A_CALL": 0,
}


@contextlib.contextmanager
def small_tiles():
    with mock.patch.multiple(tile_rows, **_EAGER_TO_TILE), mock.patch.object(schedules, "key_of", return_value=None):
        yield
