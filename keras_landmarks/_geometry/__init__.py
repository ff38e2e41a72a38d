"""Affines, pixel centres and letterboxing. No other package implements these rules."""
