import pytest

from tuner.storage import Limits, Store, StudyDefinition


@pytest.fixture
def store(storage_url):
    with Store(storage_url) as store:
        yield store


@pytest.fixture
def open_study(store):
    def open_study(budget=None, name="study", definition=None, **options):
        return store.open_study(name, definition or StudyDefinition(), Limits(budget), **options)

    return open_study
