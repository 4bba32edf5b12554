"""The commands, with one module for each section of `kgfarm --help`."""
