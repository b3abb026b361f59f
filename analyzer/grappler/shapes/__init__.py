"""The shape and type of each op's outputs, worked out without TensorFlow."""
