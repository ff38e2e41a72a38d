"""Converts a patch classifier into a model that classifies every pixel."""
