"""Foreign key discovery: the value index, key candidates, join search and users' corrections."""
