"""Poses in, identities out. It uses only NumPy and SciPy."""
