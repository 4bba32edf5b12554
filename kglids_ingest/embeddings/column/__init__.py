"""CoLR, the column encoder."""
