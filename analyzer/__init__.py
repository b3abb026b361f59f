"""Peak memory, real batch sizes and padding plans from TensorFlow and JAX profiles."""
