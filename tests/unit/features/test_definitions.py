import json
from dataclasses import FrozenInstanceError
from datetime import timedelta

import pytest

from kgfarm import KGFarmError
from kgfarm.catalog.times.model import Period, TimeColumn
from kgfarm.features.definitions import (
    Aggregate,
    AsOf,
    Column,
    InputColumn,
    RowSet,
    TableJoin,
    Time,
    get_source_columns,
)
from kgfarm.features.serialization import deserialize_definition, serialize_definition
from kglids_ingest.tables import LogicalType

TEAM = AsOf(
    (InputColumn("player"),),
    RowSet("rosters", ("player_id",), times=(Time(TimeColumn(("year",), "%Y", Period.YEAR)),)),
    Column("team", LogicalType.STRING),
)
TEAM_GOALS = Aggregate(
    (TEAM,),
    RowSet(
        "goals",
        ("team",),
        (TableJoin(0, ("match_id",), "matches", ("id",), is_to_one=True),),
        (Time(TimeColumn(("played_at",)), 1, timedelta(hours=2)),),
    ),
    Column("minute", LogicalType.INT, available_at=Time(TimeColumn(("confirmed",)))),
    "mean",
    timedelta(days=30),
)


def test_definition_survives_json():
    restored = deserialize_definition(json.loads(json.dumps(serialize_definition(TEAM_GOALS))))
    assert restored == TEAM_GOALS and hash(restored) == hash(TEAM_GOALS)
    assert restored.keys[0].rows.times[0].column.period is Period.YEAR
    with pytest.raises(FrozenInstanceError):
        restored.primitive = "sum"


@pytest.mark.parametrize("serialized", [{"kind": "Unknown"}, {"kind": "InputColumn", "size": 1}, {}])
def test_invalid_definition_raises(serialized):
    with pytest.raises(KGFarmError, match="definition is invalid"):
        deserialize_definition(serialized)


def test_source_columns_include_keys_and_times():
    assert {table: set(names) for table, names in get_source_columns([TEAM_GOALS]).items()} == {
        "rosters": {"player_id", "year", "team"},
        "goals": {"team", "match_id", "minute", "confirmed"},
        "matches": {"id", "played_at"},
    }
