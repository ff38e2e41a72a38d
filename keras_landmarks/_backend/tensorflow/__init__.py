"""TensorFlow's forms. Sizes may be unknown while tracing, and shapes may depend on the data."""
