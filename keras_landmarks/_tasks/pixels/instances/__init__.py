"""The pixels task where masks number objects, and the model is an `InstanceSegmenter`."""
