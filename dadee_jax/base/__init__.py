"""Errors, files, messages and tables: what every other folder needs."""
