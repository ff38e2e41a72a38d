"""Writing TFLite files of builtin ops only, which may be quantised or cut before the decoder."""
