import zlib

import pytest

from oarlock.core.settings import settings


def pytest_addoption(parser):
    parser.addoption("--one-in", type=int, default=1, metavar="N", help="run a fixed sample: one test in about N")


def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if zlib.crc32(item.nodeid.encode()) % config.getoption("one_in") == 0]


@pytest.fixture
def change_settings():
    before = {}

    def change(**values):
        for name in values:
            before.setdefault(name, getattr(settings, name))
        settings.change(**values)

    yield change
    settings.change(**before)
