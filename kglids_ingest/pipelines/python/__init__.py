"""The front end for Python: an abstract interpreter for scripts and notebooks."""
