"""Measuring and training on a cluster, and in a remote store."""

import pandas as pd
import pytest

from kgfarm import KGFarm
from tests.support.graphs import get_quads
from tests.support.processes import run_oxigraph_server
from tests.support.training_data import copy_farm, make_site_table


@pytest.fixture(scope="module")
def local_measurement(read_only_farm, tmp_path_factory):
    """The report and the graph after two studies in a local process."""
    farm = copy_farm(read_only_farm, tmp_path_factory.mktemp("measured"))
    return farm.measure(2, workers=1, progress=False), get_quads(farm)


def test_cluster_measurement_matches_local_measurement(farm, local_measurement, scheduler):
    expected_report, expected_quads = local_measurement
    report = KGFarm(farm.workspace.directory, scheduler=scheduler).measure(2, progress=False)
    assert report["status"].tolist().count("measured") == 2
    pd.testing.assert_frame_equal(report, expected_report)
    assert get_quads(farm) == expected_quads


def test_remote_store_supports_measuring_training_and_recommending(read_only_farm, local_measurement, tmp_path):
    expected_report, expected_quads = local_measurement
    with run_oxigraph_server("--union-default-graph") as url:
        farm = KGFarm(tmp_path, endpoint=url)
        farm.ingest(read_only_farm.workspace.directory.parent / "data", workers=1, progress=False)
        pd.testing.assert_frame_equal(farm.measure(2, workers=1, progress=False), expected_report)
        assert get_quads(farm) == expected_quads
        for status in ("activated", "unchanged"):
            assert farm.train("declared", progress=False)["status"].tolist() == [status]
        recommendations = farm.recommend_data_transformations(make_site_table(77)).set_index("operation")
        assert "declared@1" in recommendations.loc["bins", "evidence"]
