import pytest
from helpers.saved_models import generate_tables


@pytest.fixture(scope="module", autouse=True)
def _use_one_thread(one_thread):
    """Applies `one_thread` to every test of this directory."""


@pytest.fixture(scope="session")
def tables():
    return generate_tables()


@pytest.fixture(scope="session")
def dataset(tables):
    return tables.load()
