"""Reads tables where they are stored, through one interface: files, Parquet and Delta directories, and databases."""
