"""Estimators whose fitted state is plain arrays, so that inference needs only NumPy."""
