"""Models the effect of library calls on frames, columns and estimators, with the handlers that library.toml names."""

# Importing a module registers its handlers.
from kglids_ingest.pipelines.python.handlers.pandas import concat_merge, elementwise, io, reductions  # noqa: F401
from kglids_ingest.pipelines.python.handlers.sklearn import estimators  # noqa: F401
