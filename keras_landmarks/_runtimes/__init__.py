"""Opening and running models: as Keras files, SavedModels and TFLite files."""
