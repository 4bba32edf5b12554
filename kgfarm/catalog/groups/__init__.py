"""Table groups: files that are parts of one table, and that keys, views and joins treat as that table."""
