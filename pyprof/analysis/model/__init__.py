"""What follows from a model's measured step: its operators, other batch sizes, more GPUs."""
