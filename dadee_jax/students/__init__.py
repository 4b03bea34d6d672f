"""A student learns a teacher's soft labels, and becomes a model with an exit at every layer."""
