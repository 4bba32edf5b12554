"""Applies an exported Feast repository, and joins its features to a frame. The interpreter must have Feast.

    python feast_join.py REPOSITORY FRAME OUTPUT VIEW:FEATURE...

Prints the wall-clock and CPU seconds of the join alone.
"""

import os
import sys
import time
from pathlib import Path

os.environ["FEAST_USAGE"] = "False"

import pandas as pd
from feast import FeatureStore
from feast.repo_operations import apply_total

repository, frame_path, output_path, *features = sys.argv[1:]
sys.path.insert(0, repository)
store = FeatureStore(repository)
apply_total(store.config, Path(repository), skip_source_validation=False)
store, frame = FeatureStore(repository), pd.read_parquet(frame_path)
views = [store.get_feature_view(feature.partition(":")[0]) for feature in features]
has_recorded_time = any(view.batch_source.created_timestamp_column for view in views)
wall_start, cpu_start = time.perf_counter(), time.process_time()
result = store.get_historical_features(frame, features, filter_by_created_timestamp=has_recorded_time).to_df()
print(time.perf_counter() - wall_start, time.process_time() - cpu_start)
result.to_parquet(output_path)
