"""The model file and table readers."""
