"""Builds the tables and figures of the docs from the result files."""
