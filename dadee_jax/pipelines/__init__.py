"""Stages in order, from a config to a run's folder."""
