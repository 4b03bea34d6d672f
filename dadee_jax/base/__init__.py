"""Provides the errors, files, messages and tables that every other folder needs."""
