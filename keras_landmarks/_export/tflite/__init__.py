"""Writing TFLite files that use only builtin ops, optionally quantised or split at the decoder."""
