"""A run of hierarchical adapters."""
