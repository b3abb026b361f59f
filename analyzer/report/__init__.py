"""`Report`, and renderers that compute nothing."""
