import pytest

from kgfarm import KGFarm
from tests.support.files import write_files
from tests.support.web_server import MARKUP_TABLE_NAME, SCRIPT_TAG, run_server

MARKUP_FILES = {
    "shop/customers.csv": "customer_id,city,age\n" + "".join(f"{i},c{i % 7},{20 + i % 40}\n" for i in range(60)),
    "shop/orders.csv": "order_id,customer_id,total\n" + "".join(f"{1000 + i},{i % 60},{i * 1.5}\n" for i in range(200)),
    MARKUP_TABLE_NAME: f"{SCRIPT_TAG},=1+1,größe\n" + "".join(f"{i % 5},{i % 3},{i / 4}\n" for i in range(30)),
    "shop/clean.py": f"import pandas as pd\ndf = pd.read_csv('a&b #1 <i>.csv')\n"
    f"df['{SCRIPT_TAG}'] = df['{SCRIPT_TAG}'].fillna(0)\n",
}


@pytest.fixture(scope="session")
def markup_farm(tmp_path_factory):
    """A farm whose table and column names contain markup, a formula and non-ASCII text."""
    directory = tmp_path_factory.mktemp("markup")
    farm = KGFarm(directory / "workspace")
    farm.ingest(write_files(directory / "data", MARKUP_FILES), workers=1)
    return farm


@pytest.fixture(scope="session")
def server(markup_farm):
    with run_server(markup_farm.workspace.directory, "--timeout", "600") as server:
        yield server


@pytest.fixture(scope="session")
def demo_server(demo_farm):
    with run_server(demo_farm.workspace.directory) as server:
        yield server
