"""Builds the suite's data from its public sources."""
