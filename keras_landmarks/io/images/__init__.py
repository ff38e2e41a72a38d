"""Readers for 2D images, such as photographs and micrographs."""
