"""Scans, one format a module. `read_write` chooses the module for a path."""
