import pytest

from tests.support.pipeline_data import SampleSource


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return SampleSource(tmp_path_factory.mktemp("source"))
