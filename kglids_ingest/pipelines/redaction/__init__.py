"""Detects secrets in source code and masks them before it is stored."""
