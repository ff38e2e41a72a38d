"""Points file formats, one in each module. `read_write` chooses the module for a path."""
