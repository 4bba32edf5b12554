"""The typed columns, input schema and target that steps and trials work on."""
