import pytest

from tests.support.operator_data import create_plants_farm


@pytest.fixture(scope="session")
def farm(tmp_path_factory):
    """A shared workspace of 60 tables. Tests may add runs and models, but must not change a file."""
    return create_plants_farm(tmp_path_factory.mktemp("operators"), 60)


@pytest.fixture
def small_farm(tmp_path):
    """A workspace of 8 tables that a test may modify."""
    return create_plants_farm(tmp_path, 8)
