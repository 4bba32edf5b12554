import tarfile
from pathlib import Path

from kgfarm import KGFarm


def test_corrections_on_part_files_apply_to_the_table_that_replaces_them(tmp_path):
    with tarfile.open(Path(__file__).with_name("0.1.0-parts.tar.xz")) as archive:
        archive.extractall(tmp_path)
    farm = KGFarm(tmp_path / "workspace")
    farm.move_source("shop", tmp_path / "shop")
    assert len(farm.get_tables()) == 5 and len(farm.load_table("customers/part-1.parquet")) == 20
    correction_ids = set(farm.get_corrections()["correction"])

    farm.ingest(tmp_path / "shop", progress=False)
    assert farm.get_tables()["table"].tolist() == ["customers", "orders", "stores.parquet"]
    assert set(farm.get_corrections()["correction"]) == correction_ids and len(correction_ids) == 4
    assert farm.get_keys().set_index("key")["status"].to_dict() == {
        "orders(branch) -> stores.parquet(number)": "declared",
        "orders(customer_id) -> customers(customer_id)": "confirmed",
    }
    assert farm.get_feature_views().set_index("table")["event_time"]["orders"] == "paid"
    assert "shopper" in set(farm.get_entities()["entity"])
