"""SQL databases, in files and on servers."""
