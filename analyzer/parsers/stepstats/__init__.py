"""StepStats and RunMetadata: one traced TensorFlow step to a message."""
