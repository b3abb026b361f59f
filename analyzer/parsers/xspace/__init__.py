"""XSpace (`.xplane.pb`): what the TensorFlow and JAX profilers write."""
