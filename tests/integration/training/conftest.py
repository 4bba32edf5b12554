import pytest

from kgfarm import KGFarm
from tests.support.training_data import copy_farm, write_sites


@pytest.fixture(scope="session")
def read_only_farm(tmp_path_factory):
    """A shared workspace with six tables and their notebooks."""
    directory = tmp_path_factory.mktemp("training")
    farm = KGFarm(directory / "workspace")
    farm.ingest(write_sites(directory / "data", range(6)), workers=1, progress=False)
    return farm


@pytest.fixture
def farm(read_only_farm, tmp_path):
    return copy_farm(read_only_farm, tmp_path)
