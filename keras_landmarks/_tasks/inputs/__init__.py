"""Kinds of input: how a user's files are found, and turned into what a model takes."""
