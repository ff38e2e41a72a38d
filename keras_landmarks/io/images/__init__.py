"""Photographs and micrographs."""
