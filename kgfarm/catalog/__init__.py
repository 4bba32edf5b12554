"""The catalog of ingested tables: name resolution, search, similarity, keys, entities and feature views."""
