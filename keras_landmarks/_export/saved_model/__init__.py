"""Writing a SavedModel that is ready for a model server."""
