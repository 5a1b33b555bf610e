import pytest

from oarlock.core.settings import settings


@pytest.fixture
def change_settings():
    before = {}

    def change(**values):
        for name in values:
            before.setdefault(name, getattr(settings, name))
        settings.change(**values)

    yield change
    settings.change(**before)
