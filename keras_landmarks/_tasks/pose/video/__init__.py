"""Poses in video: from a file to its tracks, and the report on them."""
