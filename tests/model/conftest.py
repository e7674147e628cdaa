import pytest

from tests.model.export_runners import ExportRunner


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.fixture(scope="module")
def runner(postgres_server, tmp_path_factory):
    url = postgres_server.create_database()
    yield ExportRunner(url, tmp_path_factory.mktemp("exports"))
    postgres_server.drop_database(url)
